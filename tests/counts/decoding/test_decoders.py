"""The decoders, beside peeling, Su and Lu's messages, enumeration and SciPy's bounded solver."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.optimize import lsq_linear

from leakgauge.counts.decoding import beliefs
from leakgauge.counts.decoding.decoders import decode, least_squares
from leakgauge.counts.decoding.problem import Design, Release, simulate
from leakgauge.counts.defenses import Defense
from leakgauge.counts.design import draw_design
from leakgauge.counts.settings import DesignSettings


def simulated_release(seed, defense="none", level=0, **shape):
    random = np.random.default_rng(seed)
    design = draw_design(DesignSettings(users=10_000, **shape), random)
    bits = random.permutation(10_000) < 1_000
    return simulate(design, bits, Defense(defense, level), random)[0], bits


def peel(matrix, counts):
    """Resolve a count's unknown users when they must be all zeros or all ones, and repeat."""
    bits = np.full(matrix.shape[1], np.nan)
    for _, (row, count) in product(bits, zip(matrix, counts, strict=True)):
        unknown, rest = row & np.isnan(bits), count - np.nansum(bits[row])
        if rest in (0, unknown.sum()):
            bits[unknown] = rest > 0
    return bits


def su_and_lu_messages(matrix, counts):
    """Odd rounds give upper bounds, even ones lower; a message leaves out its own article."""
    to_articles, bounds = np.zeros(matrix.shape), [None, None]
    for step in range(1, 2 * matrix.shape[1] + 3):
        sums = (to_articles * matrix).sum(axis=1, keepdims=True)
        pick, neutral = (np.min, 1) if step % 2 else (np.max, 0)
        to_users = np.where(matrix, np.clip(counts[:, None] - sums + to_articles, 0, 1), neutral)
        to_articles = np.array([pick(np.delete(to_users, a, 0), 0) for a in range(len(matrix))])
        bounds[step % 2] = pick(to_users, 0)
    return np.where(bounds[0] == bounds[1], bounds[0], np.nan)


@given(st.integers(0, 10**6), st.integers(4, 14), st.floats(0.1, 0.9))
def test_bounds_equals_peeling_and_is_never_wrong(seed, articles, rate):
    random = np.random.default_rng(seed)
    matrix, bits = random.random((articles, 16)) < 0.22, random.random(16) < rate
    counts = matrix @ bits.astype(float)
    found = decode("bounds", Release(Design.of(matrix), counts, Defense()))
    certain = np.where(found.states > 0, found.probabilities, np.nan)
    np.testing.assert_array_equal(certain, peel(matrix, counts))
    np.testing.assert_array_equal(certain, su_and_lu_messages(matrix, counts))
    np.testing.assert_array_equal(found.probabilities, np.where(found.states > 0, bits, 0.5))


def enumerate_posterior(matrix, release, prior):
    users, (defense, published) = matrix.shape[1], (release.defense, release.published)
    every = np.array(list(product([0, 1], repeat=users)))
    counts = every @ matrix.T
    if defense.kind == "noise":
        likelihood = stats.norm.pdf(published, counts, defense.level)
    elif defense.kind == "subsample":
        seen = np.rint(published * defense.level / users)
        likelihood = stats.hypergeom.pmf(seen, users, counts, int(defense.level))
    else:
        step = defense.level or 1
        likelihood = (counts + step / 2) // step * step == published
    weights = likelihood.prod(axis=1) * prior(every.sum(axis=1))
    return weights @ every / weights.sum()


DEFENSES = [
    Defense(),
    Defense("noise", 0.7),
    Defense("round", 2),
    Defense("round", 3),
    Defense("subsample", 6),
]


@pytest.mark.parametrize("defense", DEFENSES, ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_bayes_equals_enumeration_on_a_tree(defense, seed, monkeypatch):
    monkeypatch.setattr(beliefs, "TOLERANCE", 1e-7)
    matrix = np.zeros((4, 11), int)
    for article, users in enumerate([(0, 1, 2, 3), (3, 4, 5), (3, 6, 7), (7, 8, 9, 10)]):
        matrix[article, users] = 1
    random = np.random.default_rng(seed)
    release, _ = simulate(Design.of(matrix), random.random(11) < 0.4, defense, random)
    found = decode("bayes", release)
    rate = found.run_status.rate
    expected = enumerate_posterior(matrix, release, lambda k: rate**k * (1 - rate) ** (11 - k))
    assert found.probabilities == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("defense", DEFENSES, ids=str)
def test_bayes_is_close_to_enumeration_on_a_dense_design(defense):
    random = np.random.default_rng(1)
    matrix = (random.random((5, 11)) < 0.6).astype(int)
    release, _ = simulate(Design.of(matrix), random.random(11) < 0.4, defense, random)
    assert release.design.is_small_and_dense
    expected = enumerate_posterior(matrix, release, lambda k: 1 / stats.binom.pmf(k, 11, 0.5))
    assert decode("bayes", release).probabilities == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("defense", [Defense(), Defense("noise", 1), Defense("round", 8)])
def test_bayes_gives_users_in_the_same_counts_their_share_of_ones(defense):
    random = np.random.default_rng(0)
    group = np.unique(random.integers(0, 3_000, 800), return_inverse=True)[1]
    design = Design.of((random.random((1_600, group.max() + 1)) < 0.5)[:, group])
    bits = random.random(800) < 0.3
    found = decode("bayes", simulate(design, bits, defense, random)[0])
    assert found.run_status.converged
    shares = np.bincount(group, bits) / np.bincount(group)
    assert found.probabilities == pytest.approx(shares[group], abs=0.01)


def test_box_and_least_squares_equal_scipys_solvers():
    random = np.random.default_rng(0)
    matrix = (random.random((80, 40)) < 0.5).astype(float)
    release, _ = simulate(Design.of(matrix), random.random(40) < 0.5, Defense("noise", 2), random)
    boxed = lsq_linear(matrix, release.published, (0, 1), "bvls").x
    assert decode("box", release).probabilities == pytest.approx(boxed, abs=0.005)
    assert least_squares(release) == pytest.approx(np.linalg.lstsq(matrix, release.published)[0])


@pytest.mark.parametrize(("beta", "coupled"), [(0.25, False), (0.22, True)])
def test_bayes_recovers_all_bits_below_the_limit_of_bounds(beta, coupled):
    trials = (simulated_release(seed, degree=8, beta=beta, coupled=coupled) for seed in range(20))
    assert sum((decode("bayes", release).guesses == bits).all() for release, bits in trials) >= 17


@pytest.mark.parametrize(("defense", "level"), [("noise", 0.5), ("round", 2)])
def test_bayes_survives_a_defense_that_stops_bounds(defense, level):
    release, bits = simulated_release(0, defense, level, degree=12, beta=0.34)
    wrong = {
        name: (decode(name, release).guesses != bits).sum() for name in ("bounds", "box", "bayes")
    }
    assert wrong["bayes"] <= 10 < wrong["box"] < 400 < 900 < wrong["bounds"]


def test_bayes_predicts_its_own_errors():
    release, bits = simulated_release(0, "noise", 1, degree=4, beta=0.34)
    found = decode("bayes", release)
    expected = np.minimum(found.probabilities, 1 - found.probabilities).sum()
    assert (found.guesses != bits).sum() == pytest.approx(expected, rel=0.1)
    assert not decode("bayes", release, max_iterations=2).run_status.converged


def test_huge_articles_do_no_harm_and_alone_tell_their_audiences_rates():
    release, bits = simulated_release(0, degree=8, beta=0.26)
    audiences = np.array(
        [np.ones(10_000), np.arange(10_000) < 4_000, bits | (np.arange(10_000) < 100)]
    )
    both = Design.of(sparse.vstack([release.design.matrix, audiences]))
    random = np.random.default_rng(0)
    assert (decode("bayes", simulate(both, bits, Defense(), random)[0]).guesses == bits).all()

    halves = Design.of([np.arange(10_000) < 5_000, np.arange(10_000) >= 5_000])
    found = decode("bayes", Release(halves, np.array([400.0, 4_500.0]), Defense()))
    assert found.probabilities[[0, -1]] == pytest.approx([0.08, 0.9], abs=0.002)


def test_one_wrong_count_is_a_contradiction_and_leaves_nobody_certain():
    release, _ = simulated_release(0, degree=4, beta=0.4)
    release.published[7] += 1
    found = decode("bounds", release)
    assert found.run_status.contradictions > 0
    assert not found.states.any()
