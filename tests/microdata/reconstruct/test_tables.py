"""reconstruct and membership on a holder's own tables, and the releases that jobs write."""

import numpy as np
import pandas as pd
import pytest

import leakgauge
from leakgauge import InputError
from leakgauge.jobs import running as runner
from leakgauge.jobs.catalog import load_job
from leakgauge.jobs.command_line import parse
from running import run_here, summary_of

FORMULA = "=HYPERLINK(1)"


@pytest.fixture(scope="module")
def town():
    """The secret is independent of all else, but for the hamlet, where everyone has one value."""
    random, rows = np.random.default_rng(0), 6_000
    people = pd.DataFrame(
        {
            "name": [f"p{number}" for number in range(rows)],
            "Home town": random.choice(["North", "South", FORMULA], rows),
            "sex": random.choice(["F", "M"], rows),
            "vote": random.choice(["Left", "Right", "Neither"], rows),
        }
    )
    people.loc[:59, ["Home town", "vote"]] = "Hamlet", "Left"
    people.loc[60:62, ["Home town", "sex"]] = "Farm", "F"
    people.loc[60:62, "vote"] = ["Left", "Right", "Right"]
    return people


def test_from_leaking_tables_to_a_release_that_is_drawn_once(spark, town, tmp_path, monkeypatch):
    town.to_csv(tmp_path / "town.csv", index=False)
    values, out = town.drop(columns="name").melt(var_name="column"), tmp_path / "out"
    values.drop_duplicates().to_csv(tmp_path / "values.csv", index=False)
    options = ["--table", tmp_path / "town.csv", "--secret", "vote", "--id", "name", "--out", out]
    options += ["--values", tmp_path / "values.csv"]
    options += ["--crosstab", "Home town,sex,vote", "--write-release"]
    options += ["--defense", "suppress:5", "laplace:0.02,20,50", "--max-risk", 0.25]

    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(runner, "write_summary", killed)
        with pytest.raises(KeyboardInterrupt):
            run_here(spark, "reconstruct", *options)
    drawn = (out / "_work/result/release.csv").read_bytes()
    assert run_here(spark, "reconstruct", *options) == 0
    assert (out / "release.csv").read_bytes() == drawn

    summary = summary_of(out)
    hidden, safe, _, loose = summary["levels"]
    assert [own["verdict"] for own in summary["levels"]] == ["fail", "pass", "fail", "fail"]
    assert (hidden["certain"], hidden["epsilon"], hidden["hidden"]) == (60, None, 8)
    assert hidden["at_fault"][0] == {"tables": ["Home town"], "people": 60, "by_one_cell": True}
    assert (safe["sensitivity"], loose["certain"]) == (2, 0)
    assert summary["largest_passing_epsilon"] == summary["release"]["epsilon"] == 0.02
    assert summary["release"]["mechanism"] == "laplace"
    shared = (out / "report.html").read_text() + (out / "summary.json").read_text()
    assert "The risk and the error at each ε" in shared
    assert "does not cover patterns" in shared
    assert "Hamlet" not in shared

    estimates = pd.read_parquet(out / "estimates")
    certain = estimates[estimates.status == "certain"]
    assert len(estimates) == 4 * len(town)
    assert set(certain.name) == set(town.name[:60])
    assert {(row.guess, *row.cells) for row in certain.itertuples()} == {
        ("Left", "Home town=Hamlet")
    }

    release, sheet = pd.read_parquet(out / "release"), pd.read_csv(out / "release.csv")
    assert list(sheet["count"]) == list(release["count"])
    assert FORMULA in set(release["Home town"])
    assert f"'{FORMULA}" in set(sheet["Home town"]) - {FORMULA}

    changed = "laplace:0.02", "--max-risk", 1, "--overwrite", "--summary-only"
    run_here(spark, "reconstruct", *options[:-4], *changed)
    assert (out / "release.csv").read_bytes() == drawn
    assert not any("other" in text for text in summary_of(out)["warnings"])
    assert not (out / "estimates").exists()


def test_safe_tables_pass_with_their_small_counts_hidden_and_leaking_ones_are_not_written(
    spark, town
):
    options = {"secret": "vote", "crosstab": [["Home town"], "sex"], "defense": "suppress:5"}
    options |= {"max_risk": 0.2, "write_release": True}
    with leakgauge.reconstruct(table=spark.createDataFrame(town[60:]), **options) as result:
        release = result.tables["release"].where("table = 'Home town'").toPandas()
        release = release.set_index(["Home town", "vote"])["count"]
        assert (result.findings.certain, result.findings.release.hidden) == (0, 4)
    assert release["Farm"].fillna(-1).to_dict() == {"Left": -1, "Neither": 0, "Right": -1}
    exact = town.query("`Home town` == 'North' and vote == 'Neither'")
    assert release["North", "Neither"] == len(exact)
    with leakgauge.reconstruct(table=spark.createDataFrame(town), **options) as result:
        assert result.findings.release is None
        assert "release" not in result.tables


@pytest.mark.parametrize(
    ("common", "counts"),
    [
        (["Left", "Right"], ["--crosstab=sex"]),
        (["Left"], ["--crosstab=sex"]),
        (["Left"] * 99 + ["Monarchist\N{NO-BREAK SPACE}party"], ["--crosstab=sex"]),
        (["Left"], ["--public=sex,name", "--queries=50", "--attacks=bayes", "--defense=none"]),
    ],
)
def test_a_value_that_one_person_holds_is_not_named(spark, town, tmp_path, common, counts):
    people = town.head(100).assign(vote=np.resize(common, 100))
    people.loc[7, "vote"] = "Monarchist party"
    people.to_csv(tmp_path / "people.csv", index=False)
    options = ["--table", tmp_path / "people.csv", "--secret=vote", "--max-risk=1", "--trials=2"]
    run_here(spark, "reconstruct", *options, *counts, "--out", tmp_path / "out")
    for name in ("summary.json", "report.html"):
        assert "monarchist" not in (tmp_path / "out" / name).read_text().lower()
    assert summary_of(tmp_path / "out")["rare_value"].startswith("(rare value ")


def test_a_known_pattern_leaves_what_small_cells_add(spark):
    random = np.random.default_rng(0)
    people = pd.DataFrame({"old": np.arange(4_000) % 2, "street": np.arange(4_000) // 4})
    people["ill"] = np.where(random.random(4_000) < 0.2 + 0.6 * people.old, "Yes", "no")
    options = {"table": spark.createDataFrame(people), "secret": "ill", "baseline": "pattern"}
    with leakgauge.reconstruct(**options, crosstab="old") as result:
        assert result.trusted
        assert result.findings.levels[0].risk.high < 0.2
        assert result.findings.baselines["pattern"].accuracy.estimate > 0.75
    with leakgauge.reconstruct(**options, crosstab="old,street") as result:
        assert result.risk.low > 0.5
        statuses = result.tables["estimates"].toPandas().status
    pure = people.groupby(["old", "street"]).ill.transform("nunique") == 1
    assert (statuses == "certain 1").sum() == (pure & (people.ill == "Yes")).sum()


def test_a_cell_with_one_value_is_neither_taken_for_a_pattern_nor_preferred_for_release(
    spark, town
):
    options = {"table": spark.createDataFrame(town), "secret": "vote", "crosstab": "Home town"}
    options |= {"defense": ["none", "laplace:1"], "write_release": True, "trials": 2}
    with leakgauge.reconstruct(**options, baseline="pattern", max_risk=0.99) as result:
        assert [level["verdict"] for level in result.summary["levels"]] == ["fail", "pass"]
    with leakgauge.reconstruct(**options, max_risk=1) as result:
        assert result.findings.release.spec == "laplace:1"


def test_members_show_in_a_holder_s_own_counts_until_noise_hides_them(spark, town):
    members = town[(town["Home town"] == "Hamlet") | (town.index % 60 == 5)]
    options = {"table": spark.createDataFrame(members), "population": spark.createDataFrame(town)}
    options |= {"crosstab": "sex", "public": "Home town", "defense": ["none", "laplace:0.01"]}
    predicates = ["`Home town` = 'Hamlet'", "`Home town` = 'North'", "`Home town` = 'South'"]
    with leakgauge.membership(**options, predicates=predicates) as result:
        exact, private = result.findings.levels
    assert exact.certain == 60
    assert exact.risk.low > 0.3
    assert private.trusted
    assert private.sensitivity == 4
    assert private.risk.high < 0.2


def test_predicates_are_released_with_noise_for_their_own_overlap(spark, town):
    table = spark.createDataFrame(town[100:300].assign(left=town.vote == "Left"))
    predicates = ["# by sex", "sex = 'F'", "sex = 'M'", "`Home town` = 'North'"]
    options = {"public": "sex,Home town", "secret": "left", "attacks": "bayes", "trials": 2}
    options |= {"defense": "gaussian:1", "max_risk": 1, "write_release": True, "delta": 1e-5}
    with leakgauge.reconstruct(table=table, predicates=predicates, **options) as result:
        release = result.tables["release"].toPandas()
    assert list(release.predicate) == predicates[1:]
    assert (result.findings.release.sensitivity, result.findings.release.delta) == (2, 1e-5)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "--public, or your tables"),
        ("--crosstab s", "public columns"),
        ("--crosstab a --queries 5", "neither --queries"),
        ("--crosstab a --write-release", "needs --max-risk"),
        ("--public a --write-release --max-risk 0.1", "your own counts"),
        ("--crosstab a --defense subsample-fixed:5", "draw the sample yourself"),
        ("--crosstab a --delta 0", "--delta"),
    ],
)
def test_options_that_cannot_go_together_are_refused(words, message):
    with pytest.raises(InputError, match=message):
        parse(load_job("reconstruct"), ["--table=t", "--secret=s", "--out=o", *words.split()])
