"""Survey weights and households in reidentify."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

import leakgauge
from leakgauge import InputError
from leakgauge.engines import choice, tables, task
from leakgauge.microdata.reidentify.survey import individual_risk
from running import run_here, summary_of

KEYS = ["urbrur", "water", "sex", "age", "relat"]
SDCMICRO = {
    "sampling_weight": (40.4177846, 187.7418291, 0.04651687),
    "household_weights": (142.4857758, 655.9151813, 0.27280926),
}


@pytest.mark.parametrize(("weights", "task_rows"), list(zip(SDCMICRO, [10_000, 0], strict=True)))
def test_the_values_of_sdcmicro(spark, data, tmp_path, monkeypatch, weights, task_rows):
    monkeypatch.setattr(choice, "MAX_TASK_ROWS", task_rows)  # past which the tiled engine runs
    monkeypatch.setattr(tables, "BATCH_ROWS", 2_000)
    monkeypatch.setattr(task, "BATCH_ROWS", 999)  # which parts some households
    file = data / "household_survey/survey.csv"
    options = ["--table", file, "--keys", ",".join(KEYS), "--weights", weights, "--ordered=age"]
    options += ["--household=ori_hid", "--max-risk=0.2", "--combination-size=0"]
    assert run_here(spark, "reidentify", *options, "--out", tmp_path / "out") == 3
    found, records = summary_of(tmp_path / "out"), pd.read_parquet(tmp_path / "out/records")
    figures = (
        found["expected_reidentifications"],
        found["household"]["expected_reidentifications"],
        found["individual_risk"]["highest"],
    )
    assert figures == pytest.approx(SDCMICRO[weights], abs=1e-6)
    of_records = records.individual_risk.sum(), records.household_risk.sum()
    assert of_records == pytest.approx(figures[:2])

    people = pd.read_csv(file)
    members = (
        people.groupby(KEYS).ngroup().groupby(people.ori_hid).agg(lambda own: str(sorted(own)))
    )
    is_exposed = people.ori_hid.map(~members.duplicated(keep=False))
    assert (
        found["audit"]["named_risk"]["estimate"]
        == is_exposed.mean()
        == (records.households_alike == 1).mean()
    )

    losses = {remedy["change"]: remedy["information_loss"] for remedy in found["remedies"]}
    ages = people.age.groupby(people.age // 10).transform("nunique")
    assert [change for change in losses if "bands" in change] == ["put age in bands of 10"]
    assert losses["put age in bands of 10"] == pytest.approx((ages - 1).mean() / 87 / 5)
    rare = people.water.value_counts(normalize=True).loc[lambda shares: shares < 0.05]
    merged = rare.sum() * (len(rare) - 1) / (people.water.nunique() - 1) / 5
    assert losses["merge the values of water under 5%"] == pytest.approx(merged)
    assert losses["remove sex"] == 1 / 5


@given(st.integers(1, 2), st.sampled_from([0, 1e-15, 1e-9, 1e-7, 1e-5]) | st.floats(0, 1_000))
def test_the_risk_of_small_classes_is_the_models_integral(rows, odds):
    exact = quad(lambda t: t ** (rows - 1) / (1 + odds * t), 0, 1)[0]
    assert individual_risk(rows, rows * (1 + odds)) == pytest.approx(exact, rel=1e-6)


def test_households_fail_where_no_row_is_unique_and_pass_if_each_has_a_twin(spark, tmp_path):
    def audit(homes, *options):
        table = pd.DataFrame({"age": [30, 30, 60, 60] * 2, "home": homes, "weight": 0.5})
        table.to_csv(tmp_path / "people.csv", index=False, sep=";", decimal=",")
        options += "--keys=age", "--household=home", "--weights=weight", "--overwrite"
        options += "--table", tmp_path / "people.csv", "--out", tmp_path / "out"
        return run_here(spark, "reidentify", *options), summary_of(tmp_path / "out")

    code, summary = audit(["a", "a", "b", "b", "c", None, "c", None], "--min-k=2")
    assert (code, summary["unique_rows"], summary["risk"]["estimate"]) == (3, 0, 1)
    assert summary["household"]["rows_without_id"] == 2
    code, summary = audit(list("ababcddc"), "--max-risk=0", "--min-k=4")
    assert (code, summary["expected_reidentifications"]) == (0, 2)
    assert summary["household"]["highest_risk"] == pytest.approx(1 - (3 / 4) ** 2)
    assert "under 1 in 8 rows, and was counted as 1" in summary["warnings"][0]
    for misread in (np.arange(8), ["a", "NA"] * 4):
        assert audit(misread, "--max-risk=0")[0] == 4


def test_bad_weights_are_refused_with_examples(spark):
    table = spark.createDataFrame([(1, None), (1, "-2"), (1, "NA"), (1, "3")], "age int, w string")
    with pytest.raises(InputError, match=r"an empty 'w'.*not a finite.*'NA'.*negative 'w'.*'-2'"):
        leakgauge.reidentify(table=table, keys="age", weights="w")
