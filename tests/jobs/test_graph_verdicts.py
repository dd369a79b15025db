"""What a verdict on a graph covers, and the options that widen it."""

import numpy as np
import pandas as pd
import pytest

import leakgauge
import leaks
from leakgauge import InputError
from networks import town
from running import run_here, summary_of


@pytest.fixture(scope="module")
def store(spark, tmp_path_factory):
    """`creed` is safe, and 2% have one value of it. A like gives `diet` away."""
    random, users = np.random.default_rng(0), 3_000
    creeds = random.choice(
        ["a", "b", "rare, really", "unique"], users, p=[0.49, 0.49, 0.0195, 5e-4]
    )
    is_vegan = random.random(users) < 0.3
    tables = leaks.with_like(leaks.background(random, users), is_vegan)
    tables["profiles"] = leaks.profiles(creed=creeds, diet=np.where(is_vegan, "vegan", "other"))
    frames = {name: spark.createDataFrame(table) for name, table in tables.items()}
    return leakgauge.ingest(**frames, out=tmp_path_factory.mktemp("creeds") / "store")


@pytest.fixture
def run(spark, store, tmp_path):
    def job(*options, name="infer"):
        common = "--graph", store.location, "--max-risk=0.2", "--overwrite"
        code = run_here(spark, name, *common, *options, "--out", tmp_path / "out")
        return code, summary_of(tmp_path / "out")

    return job


def test_folds_settle_an_inconclusive_verdict_and_a_pass_tells_its_limits(run, tmp_path):
    pd.DataFrame({"user": range(24)}).to_csv(tmp_path / "few.csv", index=False)
    code, summary = run("--attribute=creed", "--targets", tmp_path / "few.csv")
    assert (code, "--folds 5" in summary["verdict_notes"][0]) == (4, True)
    code, summary = run("--attribute=creed", "--folds=3", "--compare", tmp_path / "out")
    assert (code, summary["counts"]["scored_users"]) == (0, 3_000)
    assert "Since the earlier result the risk shows no clear change" in " ".join(summary["text"])
    assert summary["not_covered"] == {
        "values": ["rare, really"],
        "unnamed_values": 1,
        "users_beyond_top_values": 0,
        "least_surest_share": 0.2,
    }
    report = (tmp_path / "out/report.html").read_text()
    assert "the pass does not cover" in report
    assert "unique" not in report + str(summary)
    guesses = pd.read_parquet(tmp_path / "out/predictions").query("method == 'stacked' & rank == 1")
    assert len(guesses) == guesses.user.nunique() == guesses.is_target.sum() == 3_000


def test_a_protected_value_must_be_covered(run, tmp_path):
    pd.DataFrame({"user": range(750)}).to_csv(tmp_path / "some.csv", index=False)
    options = "--attribute=creed", "--targets", tmp_path / "some.csv"
    assert run(*options)[0] == 0
    code, summary = run(*options, "--protect=rare, really")
    assert (code, summary["risks"]["value"]["high"] > 0.2) == (4, True)
    code, summary = run(*options, "--protect=unique")
    assert (code, "cannot be judged" in summary["warnings"][0]) == (4, True)
    with pytest.raises(InputError, match="--protect names 'A', which no user has"):
        run("--attribute=creed", "--protect=A")


def test_several_attributes_have_one_gate(run, tmp_path):
    alone = run("--attribute=creed")[1]
    code, summary = run("--attribute=creed", "--attribute=diet")
    each = summary["attributes"]
    assert (code, each["creed"]["verdict"], each["diet"]["verdict"]) == (3, "pass", "fail")
    assert (summary["risk"], summary["attribute"]) == (each["diet"]["risk"], "diet")
    assert (each["creed"]["risks"], each["creed"]["methods"]) == (alone["risks"], alone["methods"])
    guesses = pd.read_parquet(tmp_path / "out/predictions").query("rank == 1")
    assert set(guesses.query("attribute == 'diet'").value) == {"vegan", "other"}
    assert set(guesses.query("attribute == 'creed'").value) <= {"a", "b", "rare, really"}


def test_several_attributes_have_one_remedy(run):
    options = "--attribute=creed", "--attribute=diet", "--defense=hide-revealing-behaviors:0.3"
    code, summary = run(*options, "--folds=2", "--keep-ids", name="defend")
    assert (code, summary["remedy"]) == (0, "hide-revealing-behaviors:0.3")
    assert [own["verdict"] for own in summary["attributes"].values()] == ["pass", "pass"]
    assert summary["attributes"]["diet"]["undefended_risk"]["low"] > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"risk": "worst"}, "--risk takes average, value, surest"),
        ({"withheld": "pets"}, "it can be 'ids', .*'city', 'pet'"),
        ({"folds": 1}, "--folds takes a whole number from 2"),
        ({"folds": 2, "holdout": 0.5}, "leave out --holdout"),
        ({"folds": 2, "targets": town().targets}, "leave out --targets"),
    ],
)
def test_options_that_cannot_work_are_refused(spark, town_store, options, message):
    if "targets" in options:
        options = options | {"targets": spark.createDataFrame(options["targets"])}
    with pytest.raises(InputError, match=message):
        leakgauge.infer(graph=town_store, attribute="city", **options)
