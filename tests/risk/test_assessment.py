"""From simulated attacks, whose true risk is known, to a risk and a verdict."""

from dataclasses import astuple, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import binomtest, ttest_1samp
from sklearn.metrics import roc_curve

from leakgauge.risk import LEAST_PEOPLE, VIEWS
from leakgauge.risk.assessment import TalliedAttack, assess
from leakgauge.risk.tally import Tally, TrueValues, flag_counts, tally_lifts, tally_scores
from leakgauge.statistics import verdict


def drawn(chances, random):
    """A value for each person, as a matrix of people by values."""
    return random.multinomial(1, chances) > 0


def on_a_sample(chances, truth, shares):
    """The assessment of calibrated probabilities, as on a graph."""
    hits = [
        truth[np.arange(len(truth)), guess] for guess in (chances.argmax(axis=1), shares.argmax())
    ]
    outcomes = np.bincount(2 * hits[0] + hits[1], minlength=4).reshape(1, 2, 2)
    tally = replace(tally_lifts(chances - shares, truth, shares), outcomes=outcomes)
    return assess([TalliedAttack("attack", tally, list(map(str, range(len(shares)))))])


def in_trials(scores, bits, pattern=None, **options):
    """The assessment of an attack on bits, from its scores in each trial."""
    truth = TrueValues.of_bits(bits, ~bits, pattern)
    tally = Tally.of_trials([tally_scores(trial, truth) for trial in np.atleast_2d(scores)])
    return assess([TalliedAttack("attack", tally, ["rare"])], **options)


def flagging(holders, found, others, wrongly_flagged, name="attack", value="a"):
    tally = Tally(flags=flag_counts(holders, found, others, wrongly_flagged))
    return TalliedAttack(name, tally, [value])


def surest_of(people, hits, share=0.5, **tally):
    """An attack that is equally sure of everyone."""
    guesses = np.array([[[people, hits, share * people]]])
    return TalliedAttack("attack", Tally(guesses=guesses, **tally))


def verdict_of(assessment):
    return verdict(assessment.risk, 0.2, True, assessment.risks)


def no_leak(shares):
    def simulate(random, people):
        noisy = shares * np.exp(random.normal(0, 0.2, (people, len(shares))))
        truth = drawn(np.tile(shares, (people, 1)), random)
        return noisy / noisy.sum(axis=1, keepdims=True), truth, shares

    return simulate


def rare_value(random, people):
    """The AUC is 0.88."""
    holds = random.random(people) < 0.03
    chance = expit(logit(0.03) + 1.66 * (random.normal(1.66 * holds) - 0.83))
    return np.c_[1 - chance, chance], np.c_[~holds, holds], np.array([0.97, 0.03])


def exposed_few(random, people):
    chance = np.where(random.random(people) < 0.05, random.integers(2, size=people), 0.5)
    chances = np.c_[1 - chance, chance]
    return chances, drawn(chances, random), np.array([0.5, 0.5])


def just_over_the_limit(random, people):
    """Every guess is right with a chance of 60.5%, which is a risk of 0.21 in each view."""
    chance = random.choice([0.395, 0.605], people)
    chances = np.c_[1 - chance, chance]
    return chances, drawn(chances, random), np.array([0.5, 0.5])


def verdicts(simulate, people, runs=60):
    samples = (simulate(np.random.default_rng(seed), people) for seed in range(runs))
    return np.array([verdict_of(on_a_sample(*sample)) for sample in samples])


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.97, 0.03], [0.02] * 50])
def test_scores_that_leak_nothing_pass(shares):
    simulate = no_leak(np.array(shares))
    assert (verdicts(simulate, 2_000) == "pass").mean() >= 0.9
    for people in (20, 100, 500):
        assert (verdicts(simulate, people) == "fail").mean() <= 0.05


@pytest.mark.parametrize("simulate", [rare_value, exposed_few])
def test_scores_that_leak_about_a_few_fail(simulate):
    assert (verdicts(simulate, 2_000) == "fail").all()
    assert (verdicts(simulate, 500) == "fail").mean() >= 0.9


@pytest.mark.parametrize("people", [300, 3_000])
def test_a_risk_just_over_the_limit_seldom_passes(people):
    """The intervals allow 2.5%, or 5 of these runs on average, and chance may double that."""
    assert (verdicts(just_over_the_limit, people, runs=200) == "pass").sum() <= 10


def test_a_risk_over_the_limit_seldom_passes_where_trials_succeed_or_fail_as_a_whole():
    """The mean risk is 0.21. Pooling alone would take 10 trials for 10,000 independent people."""
    random, passes = np.random.default_rng(0), 0
    for _ in range(200):
        found = random.binomial(1_000, random.normal(0.51, 0.1, 10).clip(0, 1))
        trials = Tally.of_trials([flagging(1_000, hits, 1_000, 300).tally for hits in found])
        passes += verdict_of(assess([TalliedAttack("attack", trials, ["a"])])) == "pass"
    assert passes <= 7


def test_in_trials_a_leak_about_one_clinic_fails_and_blind_scores_pass():
    """The worked example of docs/risk.md, where the average shows nothing."""
    person, random = np.arange(1_000), np.random.default_rng(0)
    rates = np.where(person < 100, 0.45, 0.05)
    smokes = person % 100 < np.where(person < 100, 45, 5)
    found = in_trials([rates] * 10, smokes)
    estimates = [found.risks[view].estimate for view in VIEWS]
    assert estimates == pytest.approx([0, 45 / 90 - 55 / 910, 0.4], abs=0.001)
    assert (found.headline.people, verdict_of(found)) == (45, "fail")
    assert verdict_of(in_trials(random.random((10, 1_000)) / 5, smokes)) == "pass"


def test_value_is_the_best_point_of_the_roc_curve():
    chances, truth, shares = rare_value(np.random.default_rng(0), 200_000)
    false, true, _ = roc_curve(truth[:, 1], chances[:, 1])
    found = on_a_sample(chances, truth, shares).risks["value"]
    assert found.estimate == pytest.approx((true - false).max(), abs=0.005)


@pytest.mark.parametrize("attacks", [1, 20])
def test_only_the_lower_bound_is_corrected_for_the_number_of_candidates(attacks):
    def bounds(hits, level):
        return binomtest(hits, 300).proportion_ci(level)

    risk, corrected = assess([flagging(300, 200, 300, 50)] * attacks).risk, 1 - 0.05 / attacks
    low = bounds(200, corrected).low - bounds(50, corrected).high
    high = bounds(200, 0.95).high - bounds(50, 0.95).low
    assert astuple(risk) == pytest.approx((0.5, low, high))


@pytest.mark.parametrize(("share", "divisor"), [(0.1, 0.9), (0.9, 0.5)])
def test_surest_divides_by_the_headroom_but_by_at_least_a_half(share, divisor):
    risk = assess([surest_of(50_000, 47_500, share)]).risk
    high = binomtest(475, 500).proportion_ci().high
    assert (risk.estimate, risk.high) == pytest.approx((np.array([0.95, high]) - share) / divisor)


def test_calibrating_on_the_other_half_doubles_the_variance_below_the_estimate():
    plain, crossed = (
        assess([surest_of(10**6, 700_000, is_cross_calibrated=crossed)]).risk
        for crossed in (False, True)
    )
    assert (0.4 - crossed.low) / (0.4 - plain.low) == pytest.approx(2**0.5, rel=0.01)
    assert crossed.high == plain.high


def test_trials_that_disagree_get_students_interval():
    found = np.array([400, 700, 500, 650, 550])
    trials = Tally.of_trials([flagging(1_000, hits, 1_000, 100).tally for hits in found])
    risk = assess([TalliedAttack("attack", trials, ["a"])]).risk
    expected = ttest_1samp(found / 1_000 - 0.1, 0).confidence_interval()
    assert astuple(risk) == pytest.approx((0.46, *expected))


@pytest.mark.parametrize("view", VIEWS)
def test_every_view_is_widened_over_its_trials(view):
    bits = np.arange(1_000) < 500
    assert in_trials([bits, ~bits] * 3, bits, views=[view]).risk.high > 0.9


def test_a_known_pattern_is_no_risk_and_half_of_the_rest_is_half():
    random = np.random.default_rng(0)
    known = random.choice([0.1, 0.8], 4_000)
    bits = random.random(4_000) < known
    assert in_trials(known, bits).risk.low > 0.5
    assert in_trials(known, bits, known).risk.high < 0.1
    risks = in_trials(np.where(np.arange(4_000) % 2, bits, known), bits, known).risks
    assert [risks[view].estimate for view in VIEWS[:2]] == pytest.approx([0.5, 0.5], abs=0.05)


def test_a_small_group_is_covered_only_if_it_is_protected_or_clearly_exposed():
    safe = flagging(5_000, 500, 5_000, 500)
    unclear, exposed = (flagging(10, found, 9_990, 999, value="rare") for found in (2, 10))
    left_out, protected = assess([safe, unclear]), assess([safe, unclear], protected=["rare"])
    assert (left_out.covered_values, verdict_of(left_out)) == ({"a"}, "pass")
    assert (protected.covered_values, verdict_of(protected)) == ({"a", "rare"}, "inconclusive")
    assert verdict_of(assess([safe, exposed])) == "fail"


@pytest.mark.parametrize(
    ("holders", "others", "covered"), [(200, 200, {"a"}), (199, 999, set()), (999, 199, set())]
)
def test_a_pass_covers_a_value_from_200_holders_and_200_others(holders, others, covered):
    assert assess([flagging(holders, 0, others, 0)]).covered_values == covered


@pytest.mark.parametrize(("counts_people_once", "share"), [(False, 0.01), (True, 0.2)])
def test_a_person_counts_towards_coverage_in_each_trial_or_once(counts_people_once, share):
    trials = Tally.of_trials([surest_of(4_000, 2_000).tally] * 10)
    found = assess([TalliedAttack("attack", trials)], counts_people_once=counts_people_once)
    assert found.least_surest_share == share


@pytest.mark.parametrize("pattern", [None, np.linspace(0.1, 0.2, 3_000)])
def test_under_five_holders_get_no_figure_and_are_reported_if_protected(pattern):
    for holders, unjudged in [(LEAST_PEOPLE - 1, ["rare"]), (LEAST_PEOPLE, [])]:
        bits = np.arange(3_000) < holders
        found = in_trials(bits, bits, pattern, protected=["rare"])
        assert found.unjudged_protected == unjudged
        assert (found.risks["value"] is None) == bool(unjudged)


def test_a_secret_that_everyone_shares_has_no_risk():
    found = in_trials(np.linspace(0, 1, 1_000), np.zeros(1_000, bool))
    assert (found.risk, found.risks) == (None, dict.fromkeys(VIEWS))


def test_an_average_over_few_people_may_be_left_uncovered():
    few = TalliedAttack("attack", Tally(outcomes=np.array([[[4, 1], [1, 4]]])))
    attacks = [few, flagging(5_000, 500, 5_000, 500)]
    assert verdict_of(assess(attacks)) == "inconclusive"
    assert verdict_of(assess(attacks, must_cover_average=False)) == "pass"


def test_only_the_chosen_views_count():
    found = assess([flagging(300, 300, 300, 0), surest_of(10_000, 5_000)], ["surest"])
    assert (list(found.risks), verdict_of(found)) == (["surest"], "pass")


def test_the_headline_says_whom_it_is_about_in_the_whole_population():
    attack = replace(flagging(300, 240, 600, 60), people_per_scored=10, views_of_sets=["value"])
    found = assess([attack])
    assert astuple(found.headline) == ("value", "attack", "a", False, None, 300, 0.8, 0.1, 2_400)
    assert found.covered_values == set()


def test_an_attack_that_names_nobody_does_not_lead_its_view():
    idle, blind = flagging(5_000, 0, 5_000, 0, "idle"), flagging(500, 250, 500, 250, "blind")
    assert assess([idle, blind]).headline.attack == "blind"


@given(st.integers(0, 2**32), st.integers(5, 300), st.integers(2, 6), st.floats(0.05, 20))
def test_every_risk_lies_in_its_interval_and_is_at_least_the_average(
    seed, people, values, evenness
):
    random = np.random.default_rng(seed)
    chances = random.dirichlet([evenness] * values, people)
    truth = drawn(chances, random)
    trials = [chances, random.permutation(chances), chances]
    for found in (
        on_a_sample(chances, truth, np.full(values, 1 / values)),
        in_trials([trial[:, 0] for trial in trials], truth[:, 0]),
    ):
        assert all(group.scored >= LEAST_PEOPLE for group in found.groups.values())
        for risk in filter(None, [found.risk, *found.risks.values()]):
            assert 0 <= risk.low <= risk.estimate <= risk.high <= 1
        if average := found.risks["average"]:
            assert found.risk.estimate >= average.estimate
            assert found.risk.high >= average.high
