"""Whole commands on files: both engines, earlier tables, and the commands that reports suggest."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import leakgauge
from leakgauge import InputError
from reports import suggested_command
from running import run_here, summary_of

CENSUS = "--keys=puma,sex,age,educ,latino,black,asian,married", "--sensitive=uscitizen"
CENSUS_KEPT = (
    "--keep=state,income,divorced,children,disability,militaryservice,employed,englishability,fips"
)


def follow(spark, name, *arguments):
    """Each job and its summary, from this command to the first that passes."""
    chain = []
    while len(chain) < 5:
        code = run_here(spark, name, *arguments)
        chain.append((name, summary := summary_of(out := Path(arguments[-1]))))
        if code == 0 and summary["verdict"]:
            return [name for name, _ in chain], summary, out
        name, arguments = suggested_command(summary)
    raise AssertionError(f"no pass after {[name for name, _ in chain]}")


def value_gain(holds, shares):
    flagged = shares > holds.mean()
    return flagged[holds].mean() - flagged[~holds].mean()


@pytest.fixture
def people():
    random = np.random.default_rng(0)
    clinic = random.integers(8, size=1_500)
    is_ill = random.random(1_500) < np.where(clinic < 2, 0.9, 0.1)
    return pd.DataFrame(
        {
            "clinic": np.char.add("c", clinic.astype(str)),
            "age": random.integers(20, 70, 1_500),
            "ill": np.where(is_ill, "yes", "no"),
            "pay": random.permutation(1_500),
        }
    )


ROLES = {"keys": ["clinic", "age"], "sensitive": "ill", "keep": "pay"}


def test_the_census_file_gets_from_a_first_audit_to_a_table(spark, data, tmp_path):
    options = "--table", data / "pums/FultonPUMS5full.csv", *CENSUS, "--combination-size=0"
    jobs, summary, out = follow(spark, "reidentify", *options, "--out", tmp_path / "audit")
    written = pd.read_csv(out / "table.csv", dtype=str)
    assert (jobs, summary["settings"]["ordered"]) == (["reidentify", "anonymize"], ["age", "educ"])
    is_alien = written.pop("uscitizen") == "0"
    assert (
        value_gain(is_alien, is_alien.groupby([written[key] for key in written]).transform("mean"))
        < 0.2
    )


def test_the_survey_gets_from_a_first_audit_to_a_table(spark, data, tmp_path):
    options = "--table", data / "household_survey/survey.csv", "--keys=urbrur,water,sex,age,relat"
    options += "--household=ori_hid", "--weights=household_weights", "--keep=expend,income,savings"
    jobs, summary, out = follow(
        spark, "reidentify", *options, "--max-risk=0.05", "--out", tmp_path / "a"
    )
    written = pd.read_csv(out / "table.csv")
    assert (jobs[-1], summary["information_loss"] < 0.03) == ("anonymize", True)
    assert list(written) == [
        "urbrur",
        "water",
        "relat",
        "sex",
        "age",
        "expend",
        "income",
        "savings",
    ]


def test_the_census_spares_the_old_if_asked_and_no_second_table_passes(spark, data, tmp_path):
    file = data / "pums/FultonPUMS5full.csv"
    options = *CENSUS, CENSUS_KEPT, "--ordered=age,educ", "--k=5", "--l=2"
    first, second = tmp_path / "first", tmp_path / "second"
    options += ("--max-risk=1",)
    assert (
        run_here(spark, "anonymize", "--table", file, *options, "--importance=age", "--out", first)
        == 0
    )
    lowest = (
        pd.read_csv(first / "table.csv").age.astype(str).str.extract(r"^(\d+)")[0].astype(float)
    )
    assert (lowest >= 65).sum() >= 0.8 * 3_128

    pd.read_csv(file).sample(frac=0.98, random_state=0).to_csv(tmp_path / "later.csv", index=False)
    later = "--table", tmp_path / "later.csv", "--compare", first
    assert run_here(spark, "anonymize", *later, *options, "--out", second) == 3
    assert not list(second.glob("table*"))
    (ages,) = (own["groups"] for own in summary_of(second)["changes"] if own["key"] == "age")
    assert max(own["still_told"] for own in ages if own["value"] >= "70") < 0.1


@pytest.mark.parametrize("recoding", ["local", "global"])
def test_classes_are_formed_to_meet_the_limit(spark, people, recoding):
    options = {"ordered": "age", "k": 5, "max_risk": 0.2, "recoding": recoding}
    with leakgauge.anonymize(table=people, **ROLES, **options) as result:
        written = result.tables["table"].toPandas()
    assert (result.verdict, set(written.clinic)) == ("pass", {"*"})
    assert result.summary["information_loss"] < 0.6
    is_ill = written.ill == "yes"
    assert value_gain(is_ill, is_ill.groupby(written.age).transform("mean")) <= 0.2


def test_classes_are_formed_to_hide_how_two_secrets_combine(spark, people):
    smokes = people.pay % 2
    table = people.assign(smokes=smokes, ill=smokes ^ (people.clinic < "c4")).drop(columns="pay")
    options = {"keys": ["clinic", "age"], "ordered": "age", "k": 5, "max_risk": 0.2}
    with leakgauge.anonymize(table=table, sensitive=["ill", "smokes"], **options) as result:
        written = result.tables["table"].toPandas()
    assert (result.verdict, set(written.clinic), written.age.nunique() > 3) == ("pass", {"*"}, True)


def test_k_alone_hides_the_secret_and_an_accepted_pattern_stays_in_the_table(
    spark, people, tmp_path
):
    people.to_csv(tmp_path / "people.csv", index=False)
    options = "--table", tmp_path / "people.csv", "--keys=clinic,age", "--ordered=age", "--k=5"
    jobs, summary, _ = follow(
        spark, "anonymize", *options, "--sensitive=ill", "--out", tmp_path / "a"
    )
    verdicts = [summary_of(tmp_path / name)["verdict"] for name in ("a", "a-roles")]
    assert (len(jobs), verdicts) == (2, ["fail", "pass"])
    assert set(pd.read_csv(tmp_path / "a-roles/table.csv").clinic) == {"*"}
    assert not list((tmp_path / "a").glob("table*"))
    name, arguments = suggested_command(summary)
    arguments.remove("--summary-only")
    _, summary, out = follow(spark, name, "--ledger", tmp_path / "ledger", *arguments)
    assert summary["settings"]["baseline"] == "pattern"
    assert (pd.read_csv(out / "table.csv").clinic != "*").mean() > 0.9


def test_a_new_table_is_audited_with_every_earlier_one(spark, people, tmp_path):
    def anonymize(key, **options):
        return leakgauge.anonymize(
            table=people.drop(columns="ill"),
            keys=["clinic", "age"],
            keep="pay",
            k=10,
            importance=key,
            **options,
        )

    anonymize("age").save(tmp_path / "first")
    again = anonymize("age", compare=tmp_path / "first")
    assert (again.verdict, again.summary["audited_with"]) == ("pass", 1)
    other = anonymize("clinic", compare=again)
    assert (other.verdict, other.summary["audited_with"], other.tables) == ("fail", 2, {})
    assert "drop=['pay']" in other.summary["next_step"]["command"]
    (tmp_path / "first").rename(tmp_path / "moved")
    assert anonymize("age", compare=again).verdict == "inconclusive"


def test_both_engines_find_the_same_in_files_of_another_tool(spark, people, tmp_path):
    bands = (people.age // 25).map({0: "young", 1: "middle", 2: "old"})
    (tmp_path / "age.csv").write_text(
        "".join(f"{age};{band};*\n" for age, band in set(zip(people.age, bands, strict=True)))
    )
    people.to_csv(tmp_path / "people.csv", index=False)
    people.assign(age=bands).to_csv(tmp_path / "one.csv", index=False, sep=";")
    people.drop(columns=["clinic", "ill"]).to_parquet(tmp_path / "two.parquet")
    options = [
        "--table",
        tmp_path / "people.csv",
        "--keys=clinic,age",
        "--sensitive=ill",
        "--keep=pay",
    ]
    options += ["--released", tmp_path / "one.csv", "--released", tmp_path / "two.parquet"]
    options += ["--hierarchies", tmp_path / "age.csv", "--max-risk=0.2", "--combination-size=0"]
    for engine in ("task", "tiled"):
        assert (
            run_here(spark, "reidentify", *options, "--engine", engine, "--out", tmp_path / engine)
            == 3
        )
    task, tiled = (summary_of(tmp_path / engine)["risks"] for engine in ("task", "tiled"))
    assert all(task[view] == pytest.approx(tiled[view]) for view in task)
    is_unique = ~people.duplicated(["clinic", "age"], keep=False)
    assert task["singled_out"]["estimate"] == pytest.approx(is_unique.mean())
    matches = pd.read_parquet(tmp_path / "tiled/matches").astype({"age": int}).query("singled_out")
    assert len(matches.merge(people[is_unique])) == len(matches) == is_unique.sum()


def test_both_engines_subtract_two_files(spark, people):
    table = people.drop(columns=["age", "pay"]).assign(ill=people.pay % 3)
    files = [table.sample(frac=1, random_state=0), table[2:].sample(frac=1, random_state=1)]
    for engine in ("task", "tiled"):
        options = {"keys": "clinic", "sensitive": "ill", "max_risk": 0.2, "engine": engine}
        with leakgauge.reidentify(table=table, released=files, **options) as result:
            assert (result.verdict, result.risk.estimate) == ("fail", 1)
            assert "publish only one" in result.summary["next_step"]["advice"]


def test_a_release_with_other_headings_leads_to_them_and_then_to_a_table(spark, people, tmp_path):
    people.to_csv(tmp_path / "people.csv", index=False)
    renamed = people.rename(columns={"age": "years", "ill": "status"})
    renamed.sample(frac=1, random_state=0).to_csv(tmp_path / "public.csv")
    options = "--table", tmp_path / "people.csv", "--released", tmp_path / "public.csv"
    options += "--keys=clinic,age", "--sensitive=ill", "--keep=pay", "--max-risk=0.2"
    jobs, _, _ = follow(spark, "reidentify", *options, "--out", tmp_path / "a")
    columns = summary_of(tmp_path / "a-columns")["settings"]["columns"]
    assert (jobs[-1], columns) == ("anonymize", ["released.age=years", "released.ill=status"])


def test_a_refusal_hides_nobody_and_is_no_second_value(spark):
    table = pd.DataFrame({"ward": np.repeat(["a", "b"], 60)})
    table["ill"] = ["yes", "Refused", "Don't know"] * 20 + [
        "no",
        "-9 Prefer not to say",
        "unknown",
    ] * 20
    result = leakgauge.reidentify(table=table, keys="ward", sensitive="ill", max_risk=0.2)
    assert (result.risk.estimate, result.findings.sensitive["ill"].distinct_l) == (1, 1)


def test_known_people_are_linked_to_ranges(spark):
    table = pd.DataFrame({"age": ["30-39", "40-49", "40-49"], "town": ["a", "*", "*"]})
    known = pd.DataFrame({"age": [39, 41, 50], "town": ["a", "b", "a"]})
    linkage = leakgauge.reidentify(table=table, keys="age,town", auxiliary=known).findings.linkage
    assert (linkage.unique_matches, linkage.ambiguous_matches, linkage.unmatched) == (1, 1, 1)


def test_a_household_may_be_named_by_several_columns(spark):
    table = pd.DataFrame({"street": [1] * 4 + [2] * 4, "house": [1, 1, 2, 2] * 2})
    table["age"] = [30, 30, 30, 60, 60, 60, 30, 60]
    found = leakgauge.reidentify(table=table, keys="age", household="street,house").findings
    assert (found.household.households, found.household.unique, found.risk.estimate) == (4, 2, 0.5)


def test_a_value_that_shares_its_label_with_rare_ones_hides_them(spark, tmp_path):
    (tmp_path / "pet.csv").write_text("cat;cat\nrest;rest\nemu;rest\nyak;rest\n")
    table = pd.DataFrame({"pet": ["cat"] * 5 + ["rest"] * 4 + ["emu", "yak"]})
    result = leakgauge.anonymize(table=table, keys="pet", k=4, hierarchies=tmp_path)
    assert (result.verdict, result.summary["suppressed_cells"]) == ("pass", 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"control": "c.csv"}, "--control needs --released"),
        ({"keep": "age"}, "cannot name one of the --keys"),
        ({"drop": "pya"}, "no column 'pya', which --drop names"),
        ({"released": pd.DataFrame({"pay": [1, 2]})}, "--released has none of the keys"),
    ],
)
def test_roles_that_cannot_be_meant_are_refused(spark, people, options, message):
    with pytest.raises(InputError, match=message):
        leakgauge.reidentify(table=people, keys="age", **options)
