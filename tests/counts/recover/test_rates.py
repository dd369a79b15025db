"""What the attacks learn from the rates of audiences: topics that overlap, and calibration."""

import numpy as np
import pytest
from scipy import stats

import leaky_releases as generated
from leakgauge.counts.decoding import rates
from leakgauge.counts.defenses import Defense
from push_logs import recovered


def topics(strays=0.0, is_chain=False, has_everyone=False, users=12_000):
    """Users get four articles, from their own of 8 topics unless they stray. Two topics read."""
    random, user = np.random.default_rng(0), np.arange(users).repeat(4)
    topic = np.arange(users) * 8 // users
    own = np.where(
        random.random(len(user)) < strays, random.integers(8, size=len(user)), topic[user]
    )
    article = own * 250 + random.integers(250, size=len(user))
    if is_chain:
        article = user * 2_000 // users + random.integers(60, size=len(user))
    if has_everyone:
        article, user = np.append(article, np.full(users, -1)), np.append(user, np.arange(users))
    return generated.log_of(article, user, random.random(users) < np.where(topic < 2, 0.9, 0.05))


@pytest.mark.parametrize(
    "shape", [{}, {"strays": 0.15}, {"is_chain": True}, {"has_everyone": True}], ids=str
)
def test_topics_leak_through_noise_that_drowns_each_count(shape):
    (level,) = recovered(topics(**shape), defense=["noise:100"]).found.levels
    assert level.risk.low > 0.3


def test_the_same_noise_protects_a_random_log():
    (level,) = recovered(topics(strays=1), defense=["noise:100"]).found.levels
    assert level.risk.high < 0.2


def test_blocks_find_the_topics_as_one_task_does():
    one, many = (
        recovered(topics(0.15), defense=["noise:100"], engine=engine).found
        for engine in ("task", "tiled")
    )
    assert many.blocks > 1
    assert many.risk.estimate == pytest.approx(one.risk.estimate, abs=0.01)


def test_a_counts_likelihood_is_summed_over_its_binomial_true_counts():
    sizes, published = np.array([5, 30]), np.array([-2.5, 21.0])
    evidence = Defense("noise", 3).read(published, sizes, 100)
    counts = np.arange(31)[:, None, None]
    prior = stats.binom.pmf(counts, sizes[:, None], rates._grid(0.2))
    expected = (prior * stats.norm.pdf(published[:, None], counts, 3)).sum(axis=0)
    found = rates.sampled_likelihoods(evidence, sizes, 0.2, 2)
    assert found == pytest.approx(expected / expected.max(axis=1, keepdims=True))


@pytest.mark.parametrize("seed", range(2))
def test_bayes_is_calibrated_where_users_are_alike(seed):
    random, users = np.random.default_rng(seed), np.arange(3_000).repeat(8)
    bits = random.random(3_000) < 0.1
    tables = generated.log_of(random.integers(900, size=len(users)), users, bits)
    defenses = "laplace:0.5,1,4 gaussian:4 noise:5 round:10 subsample:10%"
    for level in recovered(tables, defense=[defenses], seed=seed).found.levels:
        assert level.wrong_bits < 1.05 * bits.sum()
        assert level.expected_errors == pytest.approx(level.wrong_bits, rel=0.35)


@pytest.mark.parametrize("make", [generated.audiences, generated.clusters])
def test_bayes_is_calibrated_where_audiences_differ(make):
    found = recovered(make(np.random.default_rng(0)), defense=["laplace:1 noise:5"]).found
    for level in found.levels:
        assert level.audiences_differ
        assert level.expected_errors == pytest.approx(level.wrong_bits, rel=0.35)
