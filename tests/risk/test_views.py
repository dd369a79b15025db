"""The three views on simulated scores, beside direct computations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn.metrics import roc_curve

from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.calibration import calibrate_halves
from leakgauge.risk.candidates import average_candidates, surest_candidates, value_candidates
from leakgauge.risk.counting import count_lifts
from leakgauge.risk.judging import assess
from leakgauge.statistics import clopper_pearson, verdict


def drawn(chances, random):
    """A value for each person, as a matrix of people by values."""
    places = (chances.cumsum(axis=1) < random.random((len(chances), 1))).sum(axis=1)
    return places[:, None] == np.arange(chances.shape[1])


def judged(chances, truth, shares):
    hits = [
        truth[np.arange(len(truth)), guess] for guess in (chances.argmax(axis=1), shares.argmax())
    ]
    pairs = np.bincount(2 * hits[0] + hits[1], minlength=4).reshape(2, 2)
    counted, names = count_lifts(chances - shares, truth, shares), map(str, range(len(shares)))
    return assess(
        [
            *average_candidates("attack", pairs, 1),
            *value_candidates("attack", counted.flags, list(names), 1),
            *surest_candidates("attack", counted, 1),
        ]
    )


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


def verdicts(simulate, people):
    found = (judged(*simulate(np.random.default_rng(seed), people)) for seed in range(60))
    return np.array([verdict(each.risk, 0.2, True, each.risks) for each in found])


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


def test_an_attack_that_names_nobody_does_not_lead_its_view():
    idle = value_candidates("idle", np.array([[[5_000, 0], [5_000, 0]]]), ["a"], 1)
    blind = value_candidates("blind", np.array([[[250, 250], [250, 250]]]), ["a"], 1)
    assert assess([*idle, *blind]).headline.attack == "blind"


def test_value_is_the_best_point_of_the_roc_curve():
    chances, truth, shares = rare_value(np.random.default_rng(0), 200_000)
    false, true, _ = roc_curve(truth[:, 1], chances[:, 1])
    found = judged(chances, truth, shares).risks["value"]
    assert found.estimate == pytest.approx((true - false).max(), abs=0.005)


def test_surest_follows_its_definition():
    random, shares = np.random.default_rng(0), np.array([0.7, 0.2, 0.1])
    chances = random.dirichlet(3 * shares, 20_000)
    truth, gains = drawn(chances, random), (chances - shares) / np.maximum(1 - shares, 0.5)
    candidates = list(surest_candidates("", count_lifts(chances - shares, truth, shares), 1))
    assert [candidate.group.scored for candidate in candidates] == [200, 1_000, 4_000]
    for candidate in candidates:
        surest = np.argsort(-gains.max(axis=1))[: candidate.group.scored]
        guesses = gains[surest].argmax(axis=1)
        precision, base = truth[surest, guesses].mean(), shares[guesses].mean()
        expected = (precision - base) / max(1 - base, 0.5)
        assert candidate.interval(0.05).estimate == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("sign", [1, -1, 0])
def test_calibration_finds_what_any_monotone_score_tells_and_no_more(sign):
    random = np.random.default_rng(0)
    holds, halves = random.random((2, 20_000, 1)) < [[[0.1]], [[0.5]]]
    scores = np.exp(random.normal(2 * sign * holds))
    flagged = calibrate_halves(scores, holds, halves[:, 0]).lifts(scores, halves[:, 0]) > 0
    apart = flagged[holds].mean() - flagged[~holds].mean()
    assert apart == pytest.approx(0.683 * abs(sign), abs=0.03)


@given(st.integers(0, 2**32), st.integers(1, 300), st.integers(2, 6), st.floats(0.05, 20))
def test_every_risk_lies_in_its_interval_and_is_at_least_the_average(
    seed, people, values, evenness
):
    random = np.random.default_rng(seed)
    chances = random.dirichlet([evenness] * values, people)
    found = judged(chances, drawn(chances, random), np.full(values, 1 / values))
    assert all(group.scored >= LEAST_PEOPLE for group in found.groups.values())
    for risk in filter(None, [found.risk, *found.risks.values()]):
        assert 0 <= risk.low <= risk.estimate <= risk.high <= 1
    if average := found.risks["average"]:
        assert found.risk.estimate >= average.estimate
        assert found.risk.high >= average.high


@given(st.integers(0, 50), st.integers(1, 50))
def test_the_exact_interval_is_scipys(hits, misses):
    expected, found = binomtest(hits, hits + misses), clopper_pearson(hits, hits + misses)
    assert (found.low, found.high) == pytest.approx(tuple(expected.proportion_ci()), abs=1e-9)
