"""The attacks in many blocks beside those in one, and differencing beside its formula."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import leaky_releases as generated
from leakgauge.counts.decoding.beliefs import Factors
from leakgauge.counts.recover import log, releases
from push_logs import counts_of, recovered


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(log, "PUSHES_PER_BLOCK", 500)
    monkeypatch.setattr(releases, "GROUP_ARTICLES", 64)


def random_log(articles):
    random, users = np.random.default_rng(0), np.arange(400)
    return generated.log_of(random.integers(0, articles, 1_200), users.repeat(3), users < 40)


@pytest.mark.parametrize(
    ("decoder", "articles", "defense"),
    [
        ("bounds", 110, "none"),
        ("bayes", 330, "none noise:0.5 suppress:3 subsample-fixed:50%"),
    ],
)
def test_many_blocks_decide_as_one_does(decoder, articles, defense):
    one, many = (
        recovered(random_log(articles), decoder=decoder, defense=[defense], engine=engine)
        for engine in ("task", "tiled")
    )
    assert (one.found.blocks, many.found.blocks) == (1, 3)
    assert one.found.trusted == many.found.trusted == (decoder == "bayes")
    for ours, theirs in zip(one.found.levels, many.found.levels, strict=True):
        assert ours.converged
        assert theirs.converged
        assert (ours.cost, ours.certain) == (theirs.cost, theirs.certain)
    probabilities = one.estimates.probability.to_numpy()
    assert many.estimates.probability.to_numpy() == pytest.approx(probabilities, abs=0.01)
    is_clear = np.abs(probabilities - 0.5) > 0.01
    assert list(one.estimates.status[is_clear]) == list(many.estimates.status[is_clear])
    assert (one.estimates.status == "certain 0").any()


def test_many_blocks_learn_the_audiences_rates_as_one_does():
    tables = generated.audiences(np.random.default_rng(0), count=100, size=20)
    one, many = (recovered(tables, defense=["noise:2"], engine=name) for name in ("auto", "spark"))
    assert (many.found.blocks, many.found.levels[0].audiences_differ) == (4, True)
    assert many.found.trusted
    assert list(many.estimates.probability) == pytest.approx(
        list(one.estimates.probability), abs=0.01
    )
    for view, risk in one.found.risks.items():
        assert many.found.risks[view].estimate == pytest.approx(risk.estimate, abs=0.03)


def test_a_block_may_have_no_article_and_no_user():
    tables = generated.log_of(np.zeros(5_000, int), np.arange(5_000), np.arange(5_000) < 500)
    one_article = recovered(tables, defense=["none subsample:50%"], engine="tiled")
    assert one_article.found.blocks == 10
    assert one_article.estimates.query("level == 0").probability.mean() == pytest.approx(0.1, 0.01)

    tables = generated.log_of(np.arange(2_000), np.arange(2_000) % 2, np.arange(2) > 0)
    two_users = recovered(tables, engine="tiled")
    assert (two_users.found.blocks, list(two_users.estimates.probability)) == (4, [0, 1])


def test_a_small_dense_design_gets_the_same_attack_on_either_engine():
    random = np.random.default_rng(0)
    tables = generated.log_of(*np.nonzero(random.random((60, 50)) < 0.5), random.random(50) < 0.4)
    found = recovered(tables, engine="tiled").found
    assert (found.blocks, found.certain) == (1, 50)


@pytest.fixture
def nested_audiences(monkeypatch):
    """Sixteen articles go to six users, and sixteen more to all but user 0. All others have one.

    Belief propagation is turned off, so that all that is found comes from the differences.
    """
    monkeypatch.setattr(Factors, "renew", lambda *_: None)
    monkeypatch.setattr(log, "PUSHES_PER_BLOCK", 2_000)
    rows = [(article, user) for article in range(32) for user in range(article % 2, 6)]
    rows += [(32 + user // 50, user) for user in range(50, 5_050)]
    bits = np.arange(5_050) % 2 == 0
    return generated.log_of(*np.transpose(rows), bits)


@pytest.mark.parametrize("engine", ["task", "tiled"])
def test_repeated_counts_average_their_noise_away(nested_audiences, engine):
    tables = nested_audiences
    counts = counts_of(tables).astype({"count": float})
    counts.loc[:31, "count"] = [3.0, 2.1] * 16
    result = recovered(
        {"pushes": tables["pushes"], "counts": counts}, released_with="noise:1", engine=engine
    )
    if_zero, if_one = stats.norm.pdf(0.9, [0, 1], np.sqrt(2 / 16))
    probabilities = result.estimates.set_index("user").probability
    assert probabilities["0"] == pytest.approx(if_one / (if_zero + if_one), abs=0.015)
    assert result.found.certain == 0


@pytest.mark.parametrize("engine", ["task", "tiled"])
def test_two_exact_counts_that_differ_by_one_user_prove_their_bit(nested_audiences, engine):
    exact = "none suppress:2 round:1 subsample:100% subsample-fixed:100%"
    estimates = recovered(nested_audiences, defense=[exact], engine=engine).estimates
    certain = estimates[estimates.status.str.startswith("certain")]
    assert certain[["user", "status"]].to_numpy().tolist() == [["0", "certain 1"]] * 5


def test_neither_the_order_of_rows_nor_their_repeats_change_a_result():
    tables = random_log(200)
    messy = {name: pd.concat([rows, rows[:700]]).sample(frac=1) for name, rows in tables.items()}
    first, second = (
        recovered(each, defense=["noise:1"], engine="tiled") for each in (tables, messy)
    )
    assert first.found.blocks == second.found.blocks
    assert list(first.estimates.probability) == list(second.estimates.probability)
