import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy, wasserstein_distance

import leakgauge
from leakgauge import InputError
from leakgauge.engines import choice, tables, task
from leakgauge.microdata.reidentify.population import PitmanModel, zayatz
from running import PUBLIC, run_here, summary_of

KEYS = ["first name", "a.b", "count", "risk"]


@pytest.fixture(scope="module")
def people():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": np.arange(600),
            "first name": random.choice(["Zoë", "<script>", "=1+1", "*", None], 600),
            "a.b": random.choice(["01", "1", "2"], 600),
            "count": random.integers(20, 40, 600),
            "risk": "constant",
            "income": random.integers(1, 30, 600) * 500.0,
            "illness": random.choice(["flu", "gout", None], 600, p=[0.6, 0.3, 0.1]),
        }
    )


@pytest.mark.parametrize("engine", ["task", "tiled"])
def test_a_table_as_people_save_it_gives_what_pandas_counts(
    spark, people, tmp_path, monkeypatch, engine
):
    monkeypatch.setattr(tables, "BATCH_ROWS", 250)  # so that the classes lie in three parts
    monkeypatch.setattr(task, "BATCH_ROWS", 100)
    monkeypatch.setattr(choice, "MAX_TASK_ROWS", {"task": 10_000, "tiled": 0}[engine])
    spelt = people["count"].astype(str) + np.where(people.id % 2, ",0", "")
    people.assign(count=spelt).to_csv(
        tmp_path / "people.csv", sep=";", index=False, encoding="utf-8-sig"
    )
    known = people.iloc[::3].rename(columns={"a.b": "code", "id": "name"})
    pd.concat([known, known.head(1).assign(code="9")]).to_parquet(tmp_path / "voters.parquet")
    options = ["--table", tmp_path / "people.csv", "--keys", ",".join(KEYS), "--id", "id"]
    options += ["--ordered", "count"]
    options += ["--sensitive", "income,illness", "--auxiliary", tmp_path / "voters.parquet"]
    options += ["--auxiliary-id", "name", "--columns", "auxiliary.a.b=code", "--max-risk", 0.01]
    assert run_here(spark, "reidentify", *options, "--out", tmp_path / "out") == 3
    summary = summary_of(tmp_path / "out")

    classes = people.groupby(KEYS, dropna=False)
    size = classes.id.transform("size")
    assert (summary["rows"], summary["classes"], summary["unique_rows"]) == (
        600,
        len(classes.size()),
        (size == 1).sum(),
    )
    assert [under["rows"] for under in summary["under_k"]] == [(size < k).sum() for k in (2, 3, 5)]
    assert summary["rows_with_missing_key"] == people["first name"].isna().sum()
    assert summary["population_unique"]["pitman"] is None
    assert any(
        "In 'count'" in warning and "20 spellings" in warning for warning in summary["warnings"]
    )
    records = pd.read_parquet(tmp_path / "out/records").astype({"id": int}).sort_values("id")
    assert list(records.risk) == list(1 / size)
    assert list(records["first name"]) == list(people["first name"])

    for found in summary["combinations"] + [
        r for r in summary["remedies"] if "remove" in r["change"]
    ]:
        assert (
            found["unique_rows"] == (people.groupby(found["keys"], dropna=False).size() == 1).sum()
        )
    assert summary["remedies"][0]["change"] == "remove count"
    banded = people.assign(count=people["count"] // 2).groupby(KEYS, dropna=False).size()
    by_change = {remedy["change"]: remedy["unique_rows"] for remedy in summary["remedies"]}
    assert by_change["put count in bands of 2"] == (banded == 1).sum()
    assert by_change["remove risk"] == summary["unique_rows"]

    rank = people.income.rank(method="dense")
    ordered = max(wasserstein_distance(rank[own.index], rank) for _, own in classes) / (
        rank.max() - 1
    )
    shares = people.illness.value_counts(normalize=True)
    equal = max(
        own.value_counts(normalize=True).sub(shares, fill_value=0).abs().sum() / 2
        for _, own in classes.illness
        if own.count()
    )
    income, illness = summary["sensitive"].values()
    assert (income["t_closeness"], illness["t_closeness"]) == pytest.approx((ordered, equal))
    assert (illness["distinct_l"], illness["classes_without_secret"]) == (
        0,
        (classes.illness.count() == 0).sum(),
    )

    linkage = summary["linkage"]
    assert (linkage["unique_matches"], linkage["unmatched"]) == ((size[::3] == 1).sum(), 1)
    assert (
        linkage["secrets_disclosed"]["illness"]
        == (classes.illness.transform("nunique")[::3] == 1).sum()
    )
    links = pd.read_parquet(tmp_path / "out/links").query("match == 'unique'")
    assert list(links.disclosed_income.astype(float)) == list(people.income[links.name.astype(int)])
    assert "<script>" not in (tmp_path / "out/report.html").read_text()


def test_one_key_with_large_classes(spark, people):
    table = pd.concat([people.assign(income=people.income % 2_000)] * 3).assign(empty=np.nan)
    options = {"keys": ["a.b", "empty"], "sensitive": "income", "sampling_fraction": 1e-6}
    with leakgauge.reidentify(table=spark.createDataFrame(table), **options) as result:
        found = result.findings
    assert (found.classes, found.exposed.unique, found.k_anonymity) == (
        3,
        0,
        table["a.b"].value_counts().min(),
    )
    unfitted = found.population_unique.pitman, found.population_unique.zayatz, found.marketer_risk
    assert {*unfitted, found.journalist_risk.highest} == {None}
    least = min(np.exp(entropy(own.value_counts())) for _, own in table.groupby("a.b").income)
    assert (
        found.sensitive["income"].distinct_l,
        found.sensitive["income"].entropy_l,
    ) == pytest.approx((4, least))


def test_an_unknown_column_is_refused_with_those_that_exist(spark, people):
    with pytest.raises(InputError, match=r"no column 'zip'.*'first name'"):
        leakgauge.reidentify(table=spark.createDataFrame(people), keys="zip")


def reidentify(spark, out, *options):
    assert (
        run_here(
            spark, "reidentify", *options, "--combination-size", 1, "--summary-only", "--out", out
        )
        == 0
    )
    assert not (out / "records").exists()
    return summary_of(out)


def test_the_census_sample(spark, data, tmp_path):
    keys = ",".join([*PUBLIC, "puma", "income"])
    found = reidentify(
        spark, tmp_path / "out", "--table", data / "pums/FultonPUMS5full.csv", "--keys", keys
    )
    assert (found["classes"], found["unique_rows"], found["under_k"][2]["rows"]) == (
        25_043,
        24_552,
        25_610,
    )


def test_the_values_that_arx_expects(spark, data, tmp_path):
    file = data / "adult/adult.csv"
    keys = file.read_text().splitlines()[0].replace(";", ",")
    found = reidentify(
        spark, tmp_path / "out", "--table", file, "--keys", keys, "--sampling-fraction", 0.1
    )
    assert (found["classes"], found["unique_rows"], found["rows"]) == (19_502, 15_512, 30_162)
    unique, sizes = found["population_unique"], dict(found["class_sizes"])
    figures = [found["prosecutor_risk"]["average"], unique["pitman"], unique["zayatz"]]
    figures += [PitmanModel.fit(sizes).unique_share(3_016_200), zayatz(sizes, 150_810)]
    assert figures == pytest.approx(
        [0.6465751608, 0.2768499, 0.3207402393, 0.1446084, 0.3577099235], abs=1e-6
    )
