import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leakgauge
from leakgauge import InputError
from leakgauge.microdata.membership.scoring import AIMED_ATTACKS, thresholds_for
from running import PUBLIC, run_here, summary_of


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 5)), min_size=1), st.floats(0, 0.99))
def test_a_measured_threshold_is_the_lowest_that_keeps_the_rate(pairs, rate):
    scores, weights = np.array(pairs).T
    (threshold,) = thresholds_for(scores.astype(float), weights, [rate])
    assert weights @ (scores > threshold) <= rate * weights.sum() < weights @ (scores >= threshold)


@pytest.fixture(scope="module")
def town(spark):
    random = np.random.default_rng(0)
    people = pd.DataFrame(random.integers(0, 400, (4_000, 3)), columns=list("abc"))
    people = people.assign(c=people.c.map("street {}".format), id=people.index)
    return spark.createDataFrame(people.head(40)), spark.createDataFrame(people)


@pytest.mark.parametrize(
    "options", [{}, {"threshold": "resampling", "probabilities": "analytic", "id": "id"}]
)
def test_where_nobody_has_a_twin_the_nominal_rate_holds(town, options):
    defenses = ["none", "noise:300", "subsample-fixed:25%"]
    settings = {
        "public": "a,b,c",
        "defense": defenses,
        "queries": [50, 3_000],
        "fpr": 0.01,
        "trials": 4,
    }
    with leakgauge.membership(table=town[0], population=town[1], **settings, **options) as result:
        found = result.findings
    assert (found.members, found.non_members, found.look_alikes) == (40, 3_960, 0)
    for level, share in zip(found.levels, [1, 0.01, 0.26], strict=True):
        nominal = [rates for rates in level.rates if rates.attack in AIMED_ATTACKS]
        assert len(nominal) == 4
        for rates in (rates for rates in nominal if rates.queries == 3_000):
            assert rates.tpr.estimate == pytest.approx(share, abs=0.05)
            assert rates.fpr.estimate == pytest.approx(0.01, abs=0.005)


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "of the 40 members cannot be found"), ({"id": "id"}, "members are not in")],
)
def test_the_population_must_include_the_members(town, options, message):
    with pytest.raises(InputError, match=message):
        leakgauge.membership(
            table=town[0], population=town[1].where("id >= 40"), public="a,b", **options
        )


def test_a_few_members_whom_the_answers_prove_fail_the_gate(spark):
    people = pd.DataFrame({"town": [*range(100, 103), *np.arange(6_000) % 20]})
    options = {"table": people.head(603), "population": people, "public": "town", "trials": 2}
    options |= {"defense": "none round:2 noise:30 round:5000", "queries": [300], "max_risk": 0.3}
    with leakgauge.membership(**options) as result:
        levels = result.findings.levels
    assert all(level.risk.high < 0.3 for level in levels)
    assert [level.certain for level in levels] == [3, 3, 0, 0]
    assert [level.verdict(0.3) for level in levels] == ["fail", "fail", "pass", "pass"]


def test_the_census_sample(spark, data, tmp_path):
    options = ["--table", data / "pums/FultonPUMS5sample100.csv", "--public", ",".join(PUBLIC)]
    options += ["--population", data / "pums/FultonPUMS5full.csv", "--defense", "noise:10"]
    options += ["--queries", "5000,20000", "--trials", 8]
    assert run_here(spark, "membership", *options, "--out", tmp_path / "out") == 0
    summary = summary_of(tmp_path / "out")
    assert (summary["non_members"], summary["look_alikes"]) == (25_666, 605)
    assert "wrongly accused more non-members" in summary["warnings"][-1]
    trials = pd.read_parquet(tmp_path / "out/trials")
    means = trials.groupby(["attack", "queries"]).mean(numeric_only=True)
    assert list(means.tpr["inner-product"]) == pytest.approx([0.5, 1], abs=0.06)
    assert list(means.fpr["inner-product"]) == pytest.approx([0.011, 0.024], abs=0.003)
    ratio = means.loc["likelihood-ratio", 20_000]
    assert ratio.fpr <= 0.0015
    assert ratio.tpr >= max(0.45, 4 * means.calibrated_tpr["inner-product", 20_000])


def test_coarse_columns_and_a_low_nominal_rate_cannot_hide_a_leak(spark):
    people = spark.range(2_000).selectExpr("id % 20 as street", "id")
    settings = {"public": "street", "queries": 500, "trials": 2, "threshold": "measured"}
    with leakgauge.membership(
        table=people.where("street = 0 and id < 1000"), population=people, **settings
    ) as result:
        rates = {own.attack: own.risk.estimate for own in result.findings.levels[0].rates}
        assert rates["likelihood-ratio"] < 0.1 < 0.9 < result.risk.low
