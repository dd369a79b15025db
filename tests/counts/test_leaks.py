"""Counts that leak though the average accuracy hides it, which must fail; and safe ones."""

import numpy as np
import pandas as pd
import pytest

import leakgauge
import leaky_releases as generated
from leakgauge.counts.decoding.decoders import simulate
from leakgauge.counts.defenses import Defense
from leakgauge.counts.designs.design import Design
from leakgauge.counts.recover import caveats
from leakgauge.counts.recover.one_task import RESULT_ROWS, attack_release
from leakgauge.counts.settings import RecoverSettings
from leakgauge.risk import VIEWS
from leakgauge.risk.bits import Truth, assess_bits, tally_bits
from leaks import saved
from running import run_here, summary_of


def release_of(tables, defense):
    pushes, bits = tables["pushes"], tables["truth"].value.to_numpy(bool)
    articles = pd.factorize(pushes.article)[0]
    design = Design.of_pushes(articles, pushes.user, (articles.max() + 1, len(bits)))
    return simulate(design, bits, defense, np.random.default_rng(1))[0], bits


def attacked(tables, defense):
    """Each attack's probabilities, the decoder's run status, and the assessment, without Spark."""
    release, bits = release_of(tables, defense)
    rows, status = attack_release("bayes", release, 0, 500)
    probabilities = dict(zip(RESULT_ROWS, rows, strict=True))
    truth = Truth(bits * 1.0, ~bits * 1.0)
    tallies = {
        name: tally_bits(row, row > 0.5, truth)[None]
        for name, row in probabilities.items()
        if name != "state" and not np.isnan(row).any()
    }
    return (
        probabilities,
        status,
        assess_bits(tallies, truth.rare.sum(), truth.common.sum(), "1", VIEWS),
    )


@pytest.mark.parametrize(
    ("make", "defense", "view", "least"),
    [
        (generated.audiences, Defense("noise", 20), "average", 0.88),
        (generated.audiences, Defense("round", 100), "average", 0.88),
        (generated.audiences, Defense("subsample", 200), "value", 0.6),
        (generated.clusters, Defense("noise", 30), "value", 0.8),
        (
            lambda r: generated.audiences(r, 300, interested=0.02),
            Defense("noise", 20),
            "surest",
            0.9,
        ),
        (lambda r: generated.audiences(r, 20, 2_000), Defense("noise", 200), "average", 0.88),
        (
            lambda r: generated.audiences(r, 900, 250, 0.001, (1, 0)),
            Defense("noise", 1),
            "value",
            0.99,
        ),
        (generated.users_alone, Defense(), "surest", 0.99),
        (generated.rare_ones, Defense(), "value", 0.7),
    ],
)
def test_counts_that_leak_fail(make, defense, view, least):
    _, status, found = attacked(make(np.random.default_rng(0)), defense)
    assert status.converged
    assert found.risks[view].estimate >= least
    assert found.risk.low > 0.5


@pytest.mark.parametrize(
    ("make", "defense"),
    [
        (lambda r: generated.audiences(r, rates=(0.2, 0.2)), Defense("noise", 20)),
        (lambda r: generated.users_alone(r, alone=0), Defense()),
        (generated.users_alone, Defense("noise", 20)),
        (generated.rare_ones, Defense("noise", 10)),
    ],
)
def test_counts_that_are_safe_pass_and_keep_one_prior_for_all_users(make, defense):
    _, status, found = attacked(make(np.random.default_rng(0)), defense)
    assert (status.converged, status.audiences_differ) == (True, False)
    assert found.risk.high <= 0.2


def test_bayes_is_as_good_as_the_rule_of_count_over_size():
    tables = generated.audiences(np.random.default_rng(0))
    probabilities, status, _ = attacked(tables, Defense("noise", 20))
    right = {
        name: np.mean((row > 0.5) == tables["truth"].value) for name, row in probabilities.items()
    }
    assert status.audiences_differ
    assert right["probability"] >= right["audience"] > 0.97 > 0.85 > right["bayes-alike"]


def test_few_audiences_are_judged_over_many_draws_and_differences_are_found(spark, tmp_path):
    tables = generated.audiences(np.random.default_rng(0), count=60, size=50)
    pushes = tables["pushes"]
    fewer = pushes.query("user % 50 > 0").assign(article=lambda rows: rows.article + 1_000)
    options = saved({"pushes": pd.concat([pushes, fewer]), "truth": tables["truth"]}, tmp_path)
    options += ["--defense", "none", "noise:6,1000", "--max-risk", 0.2, "--out", tmp_path / "out"]
    assert run_here(spark, "recover", *options) == 3
    summary = summary_of(tmp_path / "out")
    found = [
        (level["verdict"], level["trials"] > 1, level["audiences_differ"])
        for level in summary["levels"]
    ]
    assert found == [("fail", False, False), ("fail", False, True), ("pass", True, False)]
    assert list(summary["risks"]) == list(summary["levels"][0]["risks"]) == list(VIEWS)
    assert f"{summary['certain']:,} people are disclosed for certain" in " ".join(summary["text"])
    estimates = pd.read_parquet(tmp_path / "out/estimates").astype({"user": int})
    exact = estimates.query("defense == 'none'").merge(tables["truth"])
    certain = exact[exact.status.str.startswith("certain")]
    assert (certain.status.str[-1].astype(int) == certain.value).all()
    assert (len(certain), sum(certain.user % 50 == 0)) == (summary["certain"], 60)
    assert len(estimates) == 3 * 3_000


def test_counts_that_are_less_noisy_than_they_are_said_to_be_cannot_pass(spark):
    tables = generated.audiences(np.random.default_rng(0), count=50, size=40, rates=(0.5, 0.5))
    reads = tables["pushes"].merge(tables["truth"]).groupby("article").value.sum()
    tables["counts"] = reads.rename("count").reset_index()
    frames = {name: spark.createDataFrame(table) for name, table in tables.items()}
    with leakgauge.recover(**frames, released_with="noise:30") as result:
        assert not result.trusted
        assert "which noise:30 does not explain" in result.warnings[0]


@pytest.mark.parametrize(
    "defense", [Defense("noise", 3), Defense("subsample", 500), Defense("round", 4)]
)
def test_counts_that_are_as_they_are_said_to_be_raise_no_doubt(defense):
    random = np.random.default_rng(0)
    exact = random.poisson(20, 300)
    errors = defense.publish(exact, 5_000, random) - exact
    compared = {"articles": 300, "count": exact.mean(), "squared_error": np.mean(errors**2)}
    assert not list(caveats.misdescribed(defense, 5_000, compared))
    assert list(caveats.misdescribed(defense, 5_000, compared | {"squared_error": 1e4}))


@pytest.mark.parametrize(("absent", "doubts"), [(0, 0), (900, 1)])
def test_a_truth_may_be_a_sample_but_not_have_other_ids(absent, doubts):
    counts = {"users": 1_000, "scored_users": 100, "users_with_rare_value": 40}
    counts["users_without_pushes"] = absent
    assert len(list(caveats.doubts(counts, RecoverSettings(), 40, 40))) == doubts


@pytest.mark.slow
def test_sweeps_on_spark_learn_the_audiences_rates_as_one_task_does(spark):
    tables = generated.audiences(np.random.default_rng(0), count=100, size=20)
    frames = {name: spark.createDataFrame(table) for name, table in tables.items()}
    published = release_of(tables, Defense("noise", 2))[0].published
    counts = spark.createDataFrame(pd.DataFrame({"article": range(100), "count": published}))
    with leakgauge.recover(
        **frames, counts=counts, released_with="noise:2", engine="spark"
    ) as result:
        found, estimates = result.findings, result.tables["estimates"].toPandas()
    probabilities, _, expected = attacked(tables, Defense("noise", 2))
    assert (found.blocks, found.levels[0].audiences_differ, found.trusted) == (2, True, True)
    in_order = estimates.astype({"user": int}).sort_values("user").probability.to_numpy()
    assert in_order == pytest.approx(probabilities["probability"], abs=0.01)
    for view in VIEWS:
        assert found.risks[view].estimate == pytest.approx(expected.risks[view].estimate, abs=0.03)
