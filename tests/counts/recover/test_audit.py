"""Counts that leak though the average accuracy hides it, which must fail; safe ones; bad input."""

import numpy as np
import pandas as pd
import pytest

import leaky_releases as generated
from leakgauge.counts.decoding.problem import Design, simulate
from leakgauge.counts.defenses import Defense
from leakgauge.counts.recover import log
from leakgauge.counts.recover.attacks import attack_release
from leakgauge.counts.recover.job import doubts
from leakgauge.counts.recover.page import page
from leakgauge.counts.recover.releases import misdescribed
from leakgauge.counts.settings import RecoverSettings
from leakgauge.errors import InputError
from leakgauge.levels import passing
from push_logs import counts_of, recovered


@pytest.mark.parametrize(
    ("make", "defense", "view", "least"),
    [
        (generated.audiences, "noise:20", "average", 0.88),
        (generated.audiences, "round:100", "average", 0.88),
        (generated.audiences, "subsample:200", "value", 0.6),
        (generated.clusters, "noise:30", "value", 0.8),
        (
            lambda r: generated.audiences(r, 300, interested=0.02),
            "noise:20",
            "surest",
            0.9,
        ),
        (lambda r: generated.audiences(r, 20, 2_000), "noise:200", "average", 0.88),
        (
            lambda r: generated.audiences(r, 900, 250, 0.001, (1, 0)),
            "noise:1",
            "value",
            0.99,
        ),
        (generated.users_alone, "none", "surest", 0.99),
        (generated.rare_ones, "none", "value", 0.7),
    ],
)
def test_counts_that_leak_fail(make, defense, view, least):
    (found,) = recovered(make(np.random.default_rng(0)), defense=[defense], trials=3).found.levels
    assert found.converged
    assert found.risks[view].estimate >= least
    assert found.risk.low > 0.5


@pytest.mark.parametrize(
    ("make", "defense"),
    [
        (lambda r: generated.audiences(r, rates=(0.2, 0.2)), "noise:20"),
        (lambda r: generated.users_alone(r, alone=0), "none"),
        (generated.users_alone, "noise:20"),
        (generated.rare_ones, "noise:10"),
    ],
)
def test_counts_that_are_safe_pass_and_keep_one_prior_for_all_users(make, defense):
    (found,) = recovered(make(np.random.default_rng(0)), defense=[defense], seed=1).found.levels
    assert (found.converged, found.audiences_differ) == (True, False)
    assert found.risk.high <= 0.2


def test_bayes_is_as_good_as_the_rule_of_count_over_size():
    tables = generated.audiences(np.random.default_rng(0))
    pushes, bits = tables["pushes"], tables["truth"].value.to_numpy(bool)
    design = Design.of_pushes(pushes.article, pushes.user, (100, len(bits)))
    release, _ = simulate(design, bits, Defense("noise", 20), np.random.default_rng(1))
    guesses, status = attack_release("bayes", release, 0, 500)
    attacks = {"bayes": guesses.probabilities, **guesses.others}
    right = {name: np.mean((chances > 0.5) == bits) for name, chances in attacks.items()}
    assert status.audiences_differ
    assert right["bayes"] >= right["audience"] > 0.97 > 0.85 > right["bayes-alike"]


def test_few_audiences_are_judged_over_many_draws_and_differences_are_found():
    tables = generated.audiences(np.random.default_rng(0), count=60, size=50)
    pushes = tables["pushes"]
    fewer = pushes.query("user % 50 > 0").assign(article=lambda rows: rows.article + 1_000)
    tables["pushes"] = pd.concat([pushes, fewer])
    result = recovered(tables, defense=["none", "noise:6,1000"], max_risk=0.2)
    levels = result.found.levels
    found = [(level.risk.low > 0.2, level.trials > 1, level.audiences_differ) for level in levels]
    assert found == [(True, False, False), (True, False, True), (False, True, False)]
    assert passing(levels, 0.2) == levels[2:]
    exposed = page(result.found, result.settings).exposed[0]
    assert exposed.startswith(f"{result.found.certain:,} people are disclosed for certain")
    estimates = result.estimates.astype({"user": int})
    exact = estimates.query("defense == 'none'").merge(tables["truth"])
    certain = exact[exact.status.str.startswith("certain")]
    assert (certain.status.str[-1].astype(int) == certain.value).all()
    assert (len(certain), sum(certain.user % 50 == 0)) == (result.found.certain, 60)
    assert len(estimates) == 3 * 3_000


@pytest.mark.parametrize("engine", ["task", "tiled"])
def test_counts_that_are_less_noisy_than_they_are_said_to_be_cannot_pass(engine):
    tables = generated.audiences(np.random.default_rng(0), count=50, size=40, rates=(0.5, 0.5))
    result = recovered(
        tables | {"counts": counts_of(tables)}, released_with="noise:30", engine=engine
    )
    assert not result.found.trusted
    assert not passing(result.found.levels, 1)
    assert "which noise:30 does not explain" in result.found.warnings[0]
    assert page(result.found, result.settings).advice.if_leaking.changes["counts"] is None


@pytest.mark.parametrize(
    "defense", [Defense("noise", 3), Defense("subsample", 500), Defense("round", 4)]
)
def test_counts_that_are_as_they_are_said_to_be_raise_no_doubt(defense):
    random = np.random.default_rng(0)
    exact = random.poisson(20, 300)
    errors = defense.publish(exact, 5_000, random) - exact
    assert not list(misdescribed(defense, 5_000, 300, exact.mean(), np.mean(errors**2)))
    assert list(misdescribed(defense, 5_000, 300, exact.mean(), 1e4))


@pytest.mark.parametrize(("absent", "expected"), [(0, 0), (900, 1)])
def test_a_truth_may_be_a_sample_but_not_have_other_ids(absent, expected):
    counts = {"users": 1_000, "scored_users": 100, "users_with_rare_value": 40}
    counts["users_without_pushes"] = absent
    assert len(list(doubts(counts, RecoverSettings(pushes="p", truth="t"), None))) == expected


def test_a_truth_that_is_a_sample_scores_only_its_users():
    tables = generated.rare_ones(np.random.default_rng(0))
    given = tables | {"counts": counts_of(tables)}
    whole, half = (recovered(given | {"truth": tables["truth"][::step]}).found for step in (1, 2))
    assert (half.counts["scored_users"], half.certain) == (10_000, whole.certain)
    assert half.trusted
    assert half.risk.estimate == pytest.approx(whole.risk.estimate, abs=0.05)


@pytest.mark.parametrize("engine", ["task", "tiled"])
def test_a_run_that_did_not_converge_cannot_pass(engine):
    tables = generated.clusters(np.random.default_rng(0))
    found = recovered(tables, defense=["noise:3"], max_sweeps=1, engine=engine).found
    assert not found.trusted
    assert "did not converge" in found.warnings[0]


def small_log(counts=None, truth=None):
    """Article a goes to the users 1 and 2, and article b to 2 and 3."""
    tables = {"pushes": pd.DataFrame({"article": list("aabb"), "user": list("1223")})}
    if counts:
        tables["counts"] = pd.DataFrame(counts, columns=["article", "count"])
    if truth:
        tables["truth"] = pd.DataFrame(truth, columns=["user", "value"])
    return tables


@pytest.mark.parametrize("engine", ["task", "tiled"])
@pytest.mark.parametrize(
    ("counts", "truth", "released_with", "message"),
    [
        ([("a", 1), ("z", 1), ("y", 1)], None, "none", r"pushes lack \(2\), such as 'y', 'z'\."),
        ([("z", 1)], None, "none", "the pushes lack"),
        ([("a", 1), ("a", 1)], None, "none", "more than one count"),
        ([("a", 3)], None, "none", "above what.*'a: 3.0, in an audience of 2'.*--released-with"),
        ([("a", -1)], None, "none", "are negative"),
        ([("a", 0.5)], None, "none", "not whole numbers"),
        ([("a", 1)], None, "round:2", "not multiples of 2"),
        ([("a", 1)], None, "suppress:3", "small enough to be hidden, but are not empty"),
        ([("a", 2), ("b", 0)], None, "none", "contradicts.*bayes"),
        ([("a", 2)], [("1", 1), ("2", 0)], "none", r"the truth is wrong about 1 user\."),
        ([("a", 1)], [("3", 1), ("4", 0)], "none", "no user of the truth is in the pushes"),
        ([("a", 1)], [("1", 1), ("1", 0)], "none", "have both values.*'1'"),
        (None, [("1", 1), ("2", 0)], "none", "are not in the truth.*'3'"),
    ],
)
def test_tables_that_cannot_belong_together_are_refused(
    counts, truth, released_with, message, engine
):
    with pytest.raises(InputError, match=message):
        recovered(small_log(counts, truth), released_with=released_with, engine=engine)


def test_an_empty_count_is_a_hidden_one_under_suppress():
    result = recovered(small_log([("a", None), ("b", 0)]), released_with="suppress:3")
    assert list(result.estimates.status) == ["certain 1", "certain 0", "certain 0"]


@pytest.mark.parametrize(("level", "may_be_empty"), [(0, False), (1, False), (2, True)])
def test_a_count_may_be_empty_only_if_the_defense_hides_some(level, may_be_empty):
    counts = RecoverSettings(released_with=f"suppress:{level}").schemas[1]
    assert counts.columns[1].may_be_empty == may_be_empty


@pytest.mark.parametrize(("defense", "helps"), [("round:2", False), ("noise:1", True)])
def test_more_trials_are_advised_only_where_they_would_be_run(defense, helps):
    result = recovered(small_log(truth=[("1", 1), ("2", 0), ("3", 0)]), defense=[defense])
    assert bool(page(result.found, result.settings).advice.if_too_wide) == helps


def test_box_is_held_to_one_tasks_limit_of_distinct_published_pushes(monkeypatch):
    tables = small_log([("a", 1), ("b", 1)])
    tables["pushes"].loc[4], tables["pushes"].loc[5] = ("a", "1"), ("unpublished", "1")
    monkeypatch.setattr(log, "MAX_TASK_PUSHES", 4)
    assert recovered(tables, decoder="box").found.blocks == 1
    monkeypatch.setattr(log, "MAX_TASK_PUSHES", 3)
    with pytest.raises(InputError, match=r"^4 pushes are past one task's limit of 3"):
        recovered(tables, decoder="box")
