"""Related audiences, beside a plain loop over their differences and beside enumeration."""

from itertools import pairwise, product

import numpy as np
import pytest

import leaky_releases as generated
from leakgauge.counts.decoding import problem
from leakgauge.counts.defenses import Defense
from leakgauge.counts.recover import log
from leakgauge.errors import InputError
from push_logs import counts_of, recovered

USERS = 6_000
BITS = np.random.default_rng(0).random(USERS) < 0.3
GROWING = [range(size) for size in range(300, 600, 3)]
SLIDING = [range(start, start + 200) for start in range(0, 200, 2)]


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(log, "PUSHES_PER_BLOCK", 25_000)


def log_of(audiences, is_hidden=False, bits=BITS):
    """The articles' names are shuffled. To hide them, everyone gets three random articles too."""
    random = np.random.default_rng(1)
    articles = np.repeat(np.arange(len(audiences)), [len(each) for each in audiences])
    users = np.concatenate(audiences)
    if is_hidden:
        articles = np.append(articles, len(audiences) + random.integers(150, size=3 * USERS))
        users = np.append(users, np.arange(USERS).repeat(3))
    return generated.log_of(random.permutation(articles.max() + 1)[articles], users, bits)


def certain_users(tables, defense="none", engine="auto"):
    """`recover` itself refuses to call a user certain of a bit that the truth contradicts."""
    estimates = recovered(tables, defense=[defense], engine=engine).estimates
    return set(estimates.user[estimates.status.str.startswith("certain")].astype(int))


def by_plain_loop(audiences):
    certain = set()
    for first, second in pairwise(map(set, audiences)):
        added, removed = list(second - first), list(first - second)
        if BITS[added].sum() - BITS[removed].sum() in (len(added), -len(removed)):
            certain |= first ^ second
    return certain


@pytest.mark.parametrize("engine", ["task", "tiled"])
@pytest.mark.parametrize("audiences", [GROWING, SLIDING], ids=["growing", "sliding"])
def test_neighbours_are_found_in_a_random_log(audiences, engine):
    assert (
        certain_users(log_of(audiences, True), engine=engine) == by_plain_loop(audiences) != set()
    )


@pytest.mark.parametrize("engine", ["task", "tiled"])
def test_a_proof_runs_along_windows_that_slide_by_one(engine):
    windows = [range(start, start + 40) for start in range(1_200)]
    assert certain_users(log_of(windows, True), engine=engine) >= set(range(1_239))


@pytest.mark.parametrize("engine", ["task", "tiled"])
def test_a_total_minus_its_parts_is_found_in_a_random_log(engine):
    audiences = [range(USERS)]
    for start in range(0, 910, 91):
        audiences += [range(start, start + 91), *np.arange(start + 1, start + 91).reshape(3, -1)]
    assert certain_users(log_of(audiences, True), engine=engine) == set(range(0, 910, 91))


def test_many_users_in_few_groups_take_one_task_and_are_proved():
    audiences = [range(size) for size in range(5_000, 5_060, 3)]
    found = recovered(log_of(audiences), engine="tiled").found
    assert (found.blocks, found.certain) == (1, len(by_plain_loop(audiences)))


@pytest.mark.parametrize(
    "defense", [Defense(), Defense("round", 2), Defense("suppress", 3)], ids=str
)
def test_whoever_is_certain_has_that_bit_in_every_truth_that_fits(defense, monkeypatch):
    monkeypatch.setattr(log, "is_dense", lambda *_: False)
    monkeypatch.setattr(problem, "is_dense", lambda *_: False)
    every, found = np.array(list(product([0, 1], repeat=10))), 0
    for seed in range(6):
        random = np.random.default_rng(seed)
        matrix = np.logical_xor.accumulate(
            random.random((7, 10)) < np.array([0.8] + 6 * [0.15])[:, None]
        )
        bits = random.random(10) < 0.4
        published = defense.publish(np.vstack([bits, every]) @ matrix.T, 10, random)
        fitting = every[(published[1:] == published[0]).all(axis=1)]
        tables = generated.log_of(*np.nonzero(matrix), bits)
        certain = sorted(certain_users(tables, str(defense), ("task", "tiled")[seed % 2]))
        assert (fitting[:, certain] == bits[certain]).all()
        found += len(certain)
    assert found


@pytest.mark.parametrize("is_hidden", [False, True])
def test_differences_raise_the_risk_under_noise(is_hidden):
    tables = log_of([range(size) for size in range(100, 500)], is_hidden)
    (level,) = recovered(tables, defense=["noise:0.3"]).found.levels
    assert level.certain == 0
    assert level.risk.low > 0.5


@pytest.mark.parametrize("engine", ["task", "tiled"])
@pytest.mark.parametrize("is_dense", [True, False])
def test_audiences_that_grow_by_large_mixed_groups_pass(is_dense, engine, monkeypatch):
    for module in (log, problem):
        monkeypatch.setattr(module, "is_dense", lambda *_: is_dense)
    tables = log_of([range(size) for size in range(500, USERS + 1, 500)])
    for level in recovered(tables, defense=["none noise:2"], engine=engine).found.levels:
        assert (level.converged, level.certain) == (True, 0)
        assert level.risk.high < 0.2


def test_counts_whose_difference_is_impossible_are_refused():
    tables = log_of(GROWING, True)
    counts = counts_of(tables)
    counts.loc[counts["count"].idxmax(), "count"] += 10
    with pytest.raises(InputError, match="cannot all be right"):
        recovered({"pushes": tables["pushes"], "counts": counts})


@pytest.mark.parametrize("engine", ["task", "tiled"])
@pytest.mark.parametrize("left_out", [0, 1])
def test_two_ways_to_split_nearly_the_same_users_prove_the_one_who_is_left_out(engine, left_out):
    random, users = np.random.default_rng(0), np.arange(12_000)
    articles = np.concatenate([20 * way + random.integers(20, size=12_000) for way in range(4)])
    tables = generated.log_of(
        articles[left_out:], np.tile(users, 4)[left_out:], random.random(12_000) < 0.5
    )
    assert recovered(tables, engine=engine).found.certain == left_out


def test_a_rounded_total_less_its_rounded_parts_proves_what_plain_arithmetic_does():
    random, users = np.random.default_rng(0), np.arange(41 * 30)
    family, place = np.divmod(users, 41)
    bits, in_part = random.random(len(users)) < 0.5, place < 40
    articles = np.append(3 * family, (3 * family + 1 + place // 20)[in_part])
    tables = generated.log_of(articles, np.append(users, users[in_part]), bits)
    rounded = (np.bincount(articles, np.append(bits, bits[in_part])) + 1) // 2 * 2
    rest = rounded.reshape(-1, 3) @ [1, -1, -1]  # each count is its number, or one less
    expected = np.sum((rest + 2 <= 0) | (rest - 1 >= 1))
    assert recovered(tables, defense=["round:2"]).found.certain == expected > 0
