import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leakgauge
from leakgauge import Estimate, InputError
from leakgauge.counts.defenses import Defense
from leakgauge.levels import Level
from leakgauge.microdata.headings import column_name
from leakgauge.microdata.predicates import hash_inputs, hash_predicates, sql_predicates
from leakgauge.microdata.query_settings import QuerySettings
from leakgauge.microdata.reconstruct.queries import transition_levels
from leakgauge.microdata.reconstruct.scoring import AttackScore, advise
from running import PUBLIC, run_here, summary_of


@pytest.fixture(scope="module")
def people():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "home town": random.choice(["Oslo", "Århus", "x'); --"], 40),
            "age": 20 + random.permutation(40),
            "smoker": random.choice(["Yes", "no", "No"], 40),
        }
    )


@given(
    st.lists(
        st.tuples(st.sampled_from(["0", "7", "510", "", "a", "2.5"]), st.integers(0, 30).map(str)),
        min_size=1,
        unique=True,
    )
)
def test_hashes_follow_their_formula_and_keep_different_rows_apart(rows):
    inputs = hash_inputs(pd.DataFrame(rows), QuerySettings(public=("a", "b"), prime=7))
    assert len(np.unique(inputs % 7, axis=0)) == len(rows)
    vectors = np.random.default_rng(0).integers(7, size=(20, inputs.shape[1]))
    found = hash_predicates(inputs, 20, 7, np.random.default_rng(0))
    assert (found == vectors @ inputs.astype(int).T % 7 % 2).all()


def test_two_of_the_holders_own_queries_give_one_person_away(spark, people, tmp_path):
    people.to_csv(tmp_path / "people.csv", index=False)
    age = people.query("smoker == 'Yes'").age.iloc[0]
    lines = ["-- by age", f"age <= {age};", "", f"AGE < {age} and `home town` != 'Bergen'"]
    (tmp_path / "queries.sql").write_text("\r\n".join(lines), encoding="utf-8-sig")
    options = [
        "--table",
        tmp_path / "people.csv",
        "--public",
        "home town,age",
        "--secret",
        "smoker",
    ]
    options += ["--predicates", tmp_path / "queries.sql", "--defense", "none", "--trials", 2]
    assert run_here(spark, "reconstruct", *options, "--out", tmp_path / "out") == 0
    summary = summary_of(tmp_path / "out")
    assert (summary["queries"], summary["rare_value"]) == (2, "1")
    assert (
        summary["levels"][0]["attacks"]["bayes"]["rare_recall"]["estimate"]
        >= 1 / summary["rare_rows"]
    )
    assert " ".join(pd.read_parquet(tmp_path / "out/trials")) == (
        "defense level trial attack rmse accuracy rare_recall common_recall converged certain "
        "certain_rare"
    )


@pytest.mark.parametrize(("ids", "certain"), [("aabcdefg", 5), ("abcdefgh", 0)])
def test_certainty_is_carried_between_the_rows_of_one_person(spark, ids, certain):
    """Only a can give the first count its two. The other queries then differ by c, d or e."""
    people = pd.DataFrame({"who": list(ids), "n": range(8), "ill": [1, 1, 0, 0, 1, 0, 1, 0]})
    asked = ["n < 3", "n in (0, 3)", "n in (3, 4, 6, 7)", "n > 5", "n in (1, 5, 6, 7)"]
    options = {"public": "n", "secret": "ill", "id": "who", "defense": "none", "trials": 2}
    with leakgauge.reconstruct(table=people, predicates=asked, **options) as result:
        assert result.findings.certain == certain
        assert ("linked" in result.findings.levels[0].attacks) == bool(certain)


def conditions_on(spark, people, *conditions):
    public = people[["home town", "age"]].astype(str).rename(columns=column_name)
    return sql_predicates(
        spark, public, ["home town", "age"], frozenset([column_name("age")]), conditions
    ).holds


@pytest.mark.parametrize(
    "condition",
    ["(" * 500 + "age > 3" + ")" * 500, "not " * 5000 + "age > 3"],
    ids=["brackets", "operators"],
)
def test_a_condition_that_is_nested_too_deeply_is_refused(spark, people, condition):
    with pytest.raises(InputError, match=r"nested too deeply|too complex"):
        conditions_on(spark, people, "age > 3", condition)


def test_conditions_mean_what_they_do_in_sql(spark, people):
    found = conditions_on(
        spark,
        people,
        "try_divide(age, age - 30) > 4",
        "`home town` like 'Å%' or age between 9 and 25",
    )
    assert list(found[0]) == list((people.age > 30) & (people.age < 40))
    assert list(found[1]) == list((people["home town"] == "Århus") | (people.age <= 25))


@pytest.mark.parametrize(
    "condition",
    [
        "smoker = 'Yes'",
        "age >",
        "age + 1",
        "rand() < 0.5",
        "age in (select 30)",
        "max(age) > 3",
        "age > 3) or (age < 2",
    ],
)
def test_what_is_no_condition_on_the_public_columns_is_refused(spark, people, condition):
    with pytest.raises(InputError, match=r"the predicate .*one SQL condition a line"):
        conditions_on(spark, people, "age > 3", condition)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.assign(smoker=t.age % 3), {}, "must be binary, but has 3 values"),
        (lambda t: t.assign(smoker=t.smoker.where(t.age > 21)), {}, "missing in 2 rows"),
        (lambda t: t, {"defense": "subsample:41"}, "only 40 rows to sample"),
        (lambda t: pd.concat([t] * 101), {}, "limit is 4,000"),
    ],
)
def test_bad_tables_are_refused(spark, people, change, options, message):
    with pytest.raises(InputError, match=message):
        leakgauge.reconstruct(
            table=spark.createDataFrame(change(people)), public="age", secret="smoker", **options
        )


def level(kind, number, rmse, risk):
    share = Estimate(risk, max(0, risk - 0.05), risk + 0.05)
    figures = {"attacks": {"bayes": AttackScore(share, share, share)}, "stops_attack": risk < 0.15}
    return Level(defense=kind, level=number, cost=rmse, risk=share, figures=figures)


def test_advice_names_only_levels_that_were_run_and_warns_of_higher_ones():
    rows = [("round", 20, 6, 1), ("round", 40, 9, 0), ("round", 100, 46, 0.9)]
    rows += [("noise", 2, 2, 0.8), ("noise", 5, 5, 0.1), ("noise", 10, 10, 0)]
    rows += [("subsample", 90, 2, 0.9), ("subsample", 30, 8, 0), ("subsample", 5, 22, 0)]
    levels = [level(*row) for row in rows]
    protection, common = advise(levels)
    assert [best.spec for best in protection.values()] == [
        "round:40",
        "noise:5",
        "subsample:30",
    ]
    assert [best.leaks_again for best in protection.values()] == [["round:100"], [], []]
    assert (common.rmse, common.specs) == (9, ["round:40", "noise:10", "subsample:30"])
    added = [("round", 30), ("round", 70), ("noise", 3.5), ("subsample", 60)]
    assert set(transition_levels(levels)) == {Defense(*pair) for pair in added}


def test_the_census_sample_beside_a_separate_implementation(spark, data, tmp_path):
    options = ["--table", data / "pums/FultonPUMS5sample100.csv", "--public", ",".join(PUBLIC)]
    options += [
        "--secret",
        "uscitizen",
        "--reference",
        data / "pums/FultonPUMS5full.csv",
        "--trials",
        20,
    ]
    options += ["--defense", "noise:2,20", "round:20,40,100", "subsample:90", "--max-risk", 0.2]
    options += ["--queries", 200, "--margin", 0.01]  # --max-risk takes the margin's place
    options += ["--max-certain", 100]
    assert run_here(spark, "reconstruct", *options, "--out", tmp_path / "out") == 3
    summary = summary_of(tmp_path / "out")
    expected = {  # least-squares, box, bayes
        "round:20": (0.662, 0.948, 0.998),
        "round:40": (0.618, 0.797, 0.960),
        "noise:2": (0.898, 0.988, 0.992),
        "noise:20": (0.540, 0.905, 0.960),
        "subsample:90": (0.936, 0.990, 0.995),
    }
    found = {
        level["spec"]: [
            level["attacks"][name]["accuracy"]["estimate"]
            for name in ("least-squares", "box", "bayes")
        ]
        for level in summary["levels"]
    }
    for spec, accuracies in expected.items():
        assert found[spec] == pytest.approx(accuracies, abs=0.035)
    assert min(found["round:20"][2], found["round:100"][2]) >= 0.99
    assert summary["protection"]["round"] | {"rmse": 0} == {
        "spec": "round:40",
        "rmse": 0,
        "leaks_again": ["round:100"],
    }
    assert (summary["cheapest_passing"], summary["margin"]) == ("round:40", 0.2)
    assert summary["baselines"]["commoner value"]["accuracy"]["estimate"] == 0.96
    bonus = [form["estimate"] for form in summary["single_target"]["accuracy"].values()]
    assert bonus == pytest.approx([0.859, 0.994], abs=0.04)
