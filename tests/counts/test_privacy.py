"""Differentially private counts: their scales, their noise, and what can be decoded from them."""

from itertools import product

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.special import logsumexp

from leakgauge import InputError
from leakgauge.counts.decoding.certainty import prove
from leakgauge.counts.decoding.decoders import decode
from leakgauge.counts.decoding.dense import laplace_moments
from leakgauge.counts.decoding.problem import Design, Release, simulate
from leakgauge.counts.defenses import Defense, defenses_for

DELTA = 1e-6


def private(kind, epsilon, sensitivity=1):
    return Defense(kind, epsilon).calibrated(sensitivity, DELTA)


def test_our_scales_are_those_of_opendp():
    from opendp import combinators, domains, measurements, metrics, mod

    mod.enable_features("contrib")
    counts = domains.vector_domain(domains.atom_domain(T=int))

    def normal(scale):
        noise = measurements.make_gaussian(counts, metrics.l2_distance(T=float), scale)
        return combinators.make_fix_delta(combinators.make_zCDP_to_approxDP(noise), DELTA)

    for epsilon, sensitivity in [(0.1, 1), (2, 36), (1, 40_000), (0.001, 10**7), (1_000, 10**7)]:
        scale = private("laplace", epsilon, sensitivity).guarantee.scale
        assert scale == pytest.approx(sensitivity / epsilon)
        assert (
            measurements.make_laplace(counts, metrics.l1_distance(T=int), scale).map(sensitivity)
            <= epsilon
        )
        scale = private("gaussian", epsilon, sensitivity).guarantee.scale
        assert (
            normal(scale).map(sensitivity**0.5)[0]
            <= epsilon
            < normal(scale * 0.9999).map(sensitivity**0.5)[0]
        )
        assert private("noise", scale, sensitivity).guarantee.epsilon == pytest.approx(epsilon)
    assert private("round", 5).guarantee is None
    assert private("noise", 1e-9).guarantee is None


@pytest.mark.parametrize("delta", [1e-30, 0.1])
@pytest.mark.parametrize("epsilon", [0.001, 1_000])
def test_the_scale_is_found_at_the_limits_of_the_options(epsilon, delta):
    scale = Defense("gaussian", epsilon).calibrated(40_000, delta).guarantee.scale
    found = Defense("noise", scale).calibrated(40_000, delta).guarantee.epsilon
    assert found == pytest.approx(epsilon, rel=1e-6)


def test_the_ceilings_are_the_best_tests_of_one_person():
    ceilings = [private("laplace", epsilon).guarantee.ceiling for epsilon in (0.1, 0.5, 1, 2)]
    assert ceilings == pytest.approx([0.050, 0.245, 0.462, 0.762], abs=5e-4)
    noise = np.arange(-80, 81)
    for epsilon in (1, 20):
        guarantee = private("gaussian", epsilon, 2).guarantee
        distribution = stats.norm.pdf(noise, scale=guarantee.scale)
        both = np.outer(distribution, distribution) / distribution.sum() ** 2
        apart = np.abs(both - np.roll(both, (1, -1), (0, 1))).sum() / 2
        assert guarantee.ceiling == pytest.approx(apart)
    guarantee = private("gaussian", 1, 50).guarantee
    assert guarantee.ceiling == pytest.approx(
        2 * stats.norm.cdf(50**0.5 / 2 / guarantee.scale) - 1, rel=1e-3
    )


@pytest.mark.parametrize(("kind", "epsilon"), [("laplace", 0.7), ("gaussian", 6)])
def test_simulated_and_published_noise_have_one_distribution(kind, epsilon):
    defense, zeros = private(kind, epsilon), np.zeros(8_000, int)
    scale, noise = defense.guarantee.scale, np.arange(-60, 61)
    distribution = np.exp(
        -np.abs(noise) / scale if kind == "laplace" else -((noise / scale) ** 2) / 2
    )
    published = defense.mechanism(1).draw_for_publication(zeros)
    for drawn in (defense.publish(zeros, 1, defense.random(0)), published):
        seen = np.bincount(drawn.astype(int) + 60, minlength=121) / len(zeros)
        # OpenDP takes no seed. Chance passes this bound less than once in a billion runs.
        assert np.abs(np.cumsum(seen - distribution / distribution.sum())).max() < 0.037
        assert (drawn == drawn.round()).all()
    assert (published != defense.mechanism(1).draw_for_publication(zeros)).any()


@pytest.mark.parametrize("text", ["laplace:0", "gaussian:5000", "laplace:10%", "suppress:2.5"])
def test_an_impossible_level_is_refused(text):
    with pytest.raises(InputError, match="impossible"):
        defenses_for([text], 100)


def advantage(design, defense, seed=0):
    """The true-positive rate of bayes minus its false-positive rate."""
    random = np.random.default_rng(seed)
    bits = random.random(design.users) < 0.5
    chances = decode("bayes", simulate(design, bits, defense, random)[0]).probabilities
    flagged = chances > chances.mean()
    return flagged[bits].mean() - flagged[~bits].mean()


@pytest.mark.parametrize(("kind", "epsilon"), [("laplace", 0.5), ("laplace", 2), ("gaussian", 3)])
def test_bayes_reaches_the_ceiling_on_single_counts_and_beats_it_nowhere(kind, epsilon):
    users, error = 20_000, 3 / 20_000**0.5
    defense = private(kind, epsilon)
    single = advantage(Design.of(sparse.eye(users)), defense)
    assert single == pytest.approx(defense.guarantee.ceiling, abs=error)
    articles = np.random.default_rng(1).integers(users, size=3 * users)
    shared = Design.of_pushes(articles, np.arange(3 * users) // 3, (users, users))
    defense = private(kind, epsilon, 3)
    assert (
        0
        < advantage(Design.of(shared.matrix[shared.sizes > 0]), defense)
        < (defense.guarantee.ceiling + error)
    )


@pytest.mark.parametrize(("gap", "variance", "scale"), [(3, 4, 5), (-40, 2, 3), (1, 900, 0.5)])
def test_a_normal_belief_meets_laplace_noise_as_integration_says(gap, variance, scale):
    sums = np.linspace(-200, 200, 400_001)
    weights = np.exp(-(sums**2) / 2 / variance - np.abs(gap - sums) / scale)
    mean = np.average(sums, weights=weights)
    found = laplace_moments(np.zeros(1), np.array([variance * 1.0]), np.array([gap * 1.0]), scale)
    expected = mean, np.average((sums - mean) ** 2, weights=weights)
    assert np.ravel(found) == pytest.approx(expected, rel=1e-3)


def test_bayes_has_the_posterior_under_laplace_noise():
    random, defense = np.random.default_rng(0), private("laplace", 8, 8)
    design = Design.of(random.random((14, 10)) < 0.5)
    release = simulate(design, random.random(10) < 0.5, defense, random)[0]
    tables = np.array(list(product([0, 1], repeat=10)))
    logs = -np.abs(tables @ design.array.T - release.published).sum(axis=1)
    logs -= stats.binom.logpmf(tables.sum(axis=1), 10, 0.5)  # every number of ones is as likely
    posterior = np.exp(logs - logsumexp(logs)) @ tables
    assert decode("bayes", release).probabilities == pytest.approx(posterior, abs=0.04)


def test_one_wild_count_does_not_sway_a_large_audience():
    """A normal curve of the same variance would move these odds four times as far."""
    design, defense = (
        Design.of(sparse.kron(sparse.eye(40), np.ones((1, 600)))),
        private("laplace", 0.02),
    )
    published = np.append(np.full(39, 300.0), 700)
    chances = decode("bayes", Release(design, published, defense)).probabilities
    assert 4 * (chances[-1] - chances[0]) == pytest.approx(0.02, abs=0.006)


def test_the_counts_that_suppression_shows_still_combine():
    design = Design.of([[1] * 5 + [1, 1, 0], [1] * 5 + [0, 0, 0], [0] * 5 + [1, 1, 1]])
    bits, defense = np.array([1, 1, 1, 0, 0, 1, 1, 0], bool), Defense("suppress", 3)
    release = simulate(design, bits, defense, defense.random())[0]
    assert (release.evidence.low[2], release.evidence.high[2]) == (1, 2)
    assert list(prove(design, release.evidence) != 0) == [False] * 5 + [True] * 3
