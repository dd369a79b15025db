"""What --write-release writes and the ledger keeps, and auditing the counts of another tool."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.optimize import linprog

import leakgauge
from leakgauge import InputError
from leakgauge.counts import publishing
from leakgauge.counts.defenses import Defense
from leakgauge.counts.mechanisms import Subsample
from leakgauge.counts.publishing import Publication, drawn_one_by_one, write_release
from leakgauge.runs.storage import Location
from reports import suggested_command
from running import ROOT, run_here, summary_of

CENSUS_COLUMNS = ["puma", "sex", "age", "educ", "latino", "asian", "uscitizen"]


def people_of(rows=6_000):
    random = np.random.default_rng(0)
    kinds = {"town": ["Aue", "Bonn", "Celle"], "age": [20, 30, 40, 50], "owns": ["Yes", "No"]}
    people = pd.DataFrame({name: random.choice(own, rows) for name, own in kinds.items()})
    return people.assign(pet=random.choice(["cat", "dog"], rows))


def counts_of(people, *tables):
    """As a tool would write them, with the margins that are named."""
    return pd.concat(people.value_counts([*own, "owns"]).reset_index() for own in tables)


def check_adds_up(release, secret):
    by_table = dict(list(release.groupby("table")))
    for name, table in by_table.items():
        columns = [*(own for own in name.split(" by ") if own in table), secret]
        for finer in (own for own in by_table.values() if own[columns].notna().all(axis=None)):
            summed, shown = (own.groupby(columns)["count"].sum() for own in (finer, table))
            assert summed.equals(shown)


def test_the_same_request_is_never_drawn_twice_and_other_requests_add_up(spark, tmp_path, ledger):
    people = people_of()
    people.to_csv(tmp_path / "people.csv", index=False)

    def command(epsilon, *more):
        options = ["--table", tmp_path / "people.csv", "--secret=owns", "--crosstab=town,age"]
        options += [
            f"--defense=laplace:{epsilon}",
            "--max-risk=0.5",
            "--write-release",
            "--trials=2",
        ]
        assert (
            run_here(
                spark, "reconstruct", *options, "--summary-only", *more, "--out", tmp_path / "out"
            )
            == 0
        )
        release = pd.read_parquet(tmp_path / "out/release")
        return release, summary_of(tmp_path / "out")

    first, summary = command(1)
    assert (summary["release"]["epsilon_spent"], first["count"].min() >= 0) == (1, True)
    assert set(first.owns) == {"Yes", "No", "(other)"}
    check_adds_up(first, "owns")
    _, summary = command(0.5, "--overwrite")
    assert summary["release"]["epsilon_spent"] == 1.5
    assert "Together they spend an ε of 1.5" in " ".join(summary["warnings"])
    assert "replaces one that held other counts" in " ".join(summary["warnings"])

    options = {"max_risk": 0.6, "write_release": True, "defense": "laplace:1", "trials": 2}
    options |= {"table": people[::-1][sorted(people)], "seed": 7, "summary_only": True}
    with leakgauge.reconstruct(**options, secret="owns", crosstab=["age", "age,town"]) as again:
        assert again.tables["release"].toPandas().equals(first)
        assert again.findings.release.epsilon_spent == 1.5
    with leakgauge.reconstruct(**options, secret="pet", crosstab="town") as other:
        assert other.findings.release.epsilon_spent == 2.5
    kept = "".join(file.read_text() for file in ledger.rglob("*.json"))
    assert not {"Bonn", "6000"} & set(kept.replace('"', " ").replace(",", " ").split())


def test_a_search_writes_no_tables_that_pass_only_by_drowning_a_pattern(spark):
    people = people_of()
    is_typical = np.arange(len(people)) % 10 > 0
    people["owns"] = np.where((people.town == "Aue") == is_typical, "Yes", "No")
    options = {"table": people, "secret": "owns", "crosstab": "town,age", "defense": "laplace"}
    options |= {"max_risk": 0.35, "write_release": True, "summary_only": True}
    with leakgauge.reconstruct(**options) as result:
        assert (result.verdict, result.findings.release) == ("fail", None)
        assert result.findings.useless_level
        assert "pattern" in result.summary["next_step"]["command"]
    with leakgauge.reconstruct(**options, baseline="pattern") as result:
        assert (result.verdict, result.findings.release.epsilon >= 1) == ("pass", True)


@pytest.fixture
def write(spark, tmp_path):
    def write(name, defense=None):
        defense = defense or Defense("laplace", 0.01).calibrated(1, 0)
        exact = [pa.table({"cell": range(50), "count": [9_999] * 50})] * 2
        publication = Publication("input", "counts", lambda: drawn_one_by_one(exact, defense, 1))
        ledger, out = (Location.of(spark, str(tmp_path / own)) for own in ("ledger", name))
        write_release(publication, defense, ledger, out, lambda _: True)
        return (tmp_path / name / "release.csv").read_text()

    return write


def test_two_runs_at_once_write_one_draw(write):
    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(write, "abc"))) == 1


@pytest.mark.parametrize("records_before_the_kill", [0, 1])
def test_a_killed_draw_is_either_never_seen_or_given_back(
    write, tmp_path, monkeypatch, records_before_the_kill
):
    add_record, added = publishing.add_record, []

    def add_or_die(*record):
        if len(added) == records_before_the_kill:
            raise KeyboardInterrupt
        added.append(add_record(*record))

    with monkeypatch.context() as patch:
        patch.setattr(publishing, "add_record", add_or_die)
        with pytest.raises(KeyboardInterrupt):
            write("killed")
    assert not (tmp_path / "killed").exists()
    assert write("a") == write("b")
    (record,) = (tmp_path / "ledger/counts/inputs").rglob("*.json")
    assert list(json.loads(record.read_text())["epsilons"].values()) == [0.01]


def test_the_ledger_keeps_no_exact_counts_and_refuses_a_damaged_draw(write, tmp_path):
    assert "9999" in write("exact", Defense())
    assert not list((tmp_path / "ledger").rglob("*.parquet"))
    write("a")
    next((tmp_path / "ledger").rglob("*.parquet")).unlink()
    with pytest.raises(InputError, match="is damaged"):
        write("b")


@pytest.mark.parametrize("by_predicates", [False, True])
def test_the_sample_that_is_written_is_attacked_itself(spark, monkeypatch, by_predicates):
    people = people_of(300 if by_predicates else 6_000)
    people.loc[:1, ["town", "owns"]] = "Zell", "Yes"
    options = {"table": people, "secret": "owns", "max_risk": 0.8, "write_release": True}
    options |= {"trials": 4, "crosstab": "pet,town", "summary_only": True}
    if by_predicates:
        asked = ["town = 'Zell'", "pet = 'cat'", "town = 'Aue'", "pet = 'cat'"]
        options |= {"crosstab": (), "public": "town,pet", "predicates": asked}

    def audit(rows, takes_small_cells):
        def draw(self, counts):
            typical = np.floor(counts * self.level / self.rows)
            taken = np.where((counts <= 2) & takes_small_cells, counts, typical)
            return taken * self.rows / self.level

        monkeypatch.setattr(Subsample, "draw_for_publication", draw)
        with leakgauge.reconstruct(**options, defense=f"subsample:{rows}") as result:
            return result.verdict, result.findings.certain, "release" in result.tables

    assert audit(8, takes_small_cells=True) == ("fail", 2, False)
    options["crosstab"] = () if by_predicates else "town,pet"
    assert audit(8, takes_small_cells=False) == ("fail", 2, False)  # as the ledger kept that draw
    assert audit(9, takes_small_cells=False) == ("pass", 0, True)


def test_the_error_of_suppressed_predicates_includes_the_further_hidden_counts(spark):
    people = pd.DataFrame({"age": range(90), "owns": np.arange(90) % 3 == 0})
    options = {"table": people, "secret": "owns", "public": "age", "defense": "suppress:4"}
    options |= {"predicates": ["age < 6", "age >= 6 and age < 60", "age < 60"], "trials": 2}
    with leakgauge.reconstruct(**options, attacks="bayes") as result:
        assert result.findings.levels[0].cost ** 2 == pytest.approx(2**2 / 3)


@pytest.mark.parametrize(("max_rows", "total"), [(1, 1_201), (3, 3_603)])
def test_epsilon_is_per_person(spark, max_rows, total):
    people = people_of().assign(who=np.arange(6_000) // 5)
    one = people.head(1).assign(who=-1, town="Zell")
    values = pd.DataFrame(
        {
            "column": ["owns"] * 2 + ["town"] * 4,
            "value": ["no", "yes", "Aue", "Bonn", "Celle", "Zell"],
        }
    )
    options = {"secret": "owns", "crosstab": "town", "id": "who", "values": values, "trials": 2}
    options |= {"defense": "laplace:2", "max_risk": 1, "write_release": True, "max_rows": max_rows}
    table = pd.concat([people, *[one] * 500])
    with leakgauge.reconstruct(table=table, **options) as result:
        written = result.tables["release"].toPandas()
        release = written.groupby("town")["count"].sum()
        assert result.tables["estimates"].count() == total
    assert result.findings.release.scale == pytest.approx(max_rows)
    assert release.sum() == pytest.approx(total, abs=30 * max_rows)
    assert release["Zell"] < 30 * max_rows
    assert "count at most" in " ".join(result.warnings)
    with released(written, table, id="who", max_rows=max_rows) as checked:
        assert checked.trusted
        assert checked.findings.levels[0].cost < 15 * max_rows


def released(counts, people, **options):
    return leakgauge.reconstruct(
        table=people, secret="owns", released=counts, max_risk=0.2, summary_only=True, **options
    )


def test_another_tool_s_counts_fail_if_they_leak_and_pass_if_not(spark, tmp_path):
    people = people_of()
    people.loc[:2, ["town", "age", "owns"]] = "=Dorf", 20, "No"
    counts = counts_of(people, ["town", "age"], ["age"]).fillna({"town": "Total"})
    hidden = counts["count"].astype(str).mask(counts["count"] < 5, "<5")
    typed = counts.assign(count=hidden, age=counts.age * 1.0, owns=counts.owns.str.upper())
    typed.replace({"=Dorf": "'=Dorf"}).to_csv(tmp_path / "typed.csv", sep=";", index=False)
    with released(tmp_path / "typed.csv", people) as result:
        assert (result.verdict, result.findings.certain, result.findings.levels[0].hidden) == (
            "fail",
            3,
            1,
        )
        assert "crosstab=[['town', 'age']]" in result.summary["next_step"]["command"]
    with released(counts[counts.town != "=Dorf"], people) as result:  # which the margins give back
        assert result.findings.certain == 3
    rounded = counts.assign(count=(counts["count"] / 10).round() * 10)
    with released(rounded, people) as result:  # whose rows show which counts are not 0
        assert result.findings.certain == 3
    with released(rounded[rounded["count"] > 0], people) as result:
        assert result.verdict == "pass"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda counts: counts.assign(age=counts.age.map("{}s".format).replace("20.0s", "20")),
            "match nobody",
        ),
        (lambda counts: counts.assign(count=counts["count"] * 20), "do not rise in step"),
    ],
)
def test_counts_that_are_not_understood_cannot_pass(spark, change, message):
    people = people_of()
    with released(change(counts_of(people, ["age"], [])), people) as result:
        assert result.verdict == "inconclusive"
        assert message in result.warnings[0]


def test_parts_of_a_count_whose_column_was_lost_cannot_pass(spark):
    people = people_of()
    counts = counts_of(people, ["town", "age"]).rename(columns={"town": "table"})
    with released(counts, people) as result:
        assert result.verdict == "inconclusive"
        assert any("parts of one count" in each for each in result.warnings)


def test_an_empty_column_and_decomposed_accents_change_nothing(spark):
    people = people_of().replace({"Aue": "Lübeck"})
    counts = counts_of(people, ["town"]).replace({"Lübeck": "Lu\u0308beck"}).assign(remarks="")
    with released(counts, people) as result:
        assert (result.verdict, result.findings.levels[0].cost) == ("pass", 0)


def test_a_pool_of_several_secret_values_cannot_pass_unread(spark):
    people = people_of()
    people.loc[::2, "owns"] = people.pet[::2]
    counts = counts_of(people.replace({"owns": {"cat": "Other", "dog": "Other"}}), ["age"])
    with released(counts, people) as result:
        assert result.verdict == "inconclusive"
        assert "pools several values" in result.warnings[0]


@pytest.mark.parametrize(
    ("value", "unit", "verdict"), [("Yes", 1, "fail"), ("No", 1, "fail"), ("No", 50, "pass")]
)
def test_another_tool_s_answers_to_predicates(spark, value, unit, verdict):
    people = people_of(400).assign(age=np.arange(400))
    ages = [100, 200, 201, 400]
    counts = [round((people.owns[:age] == value).sum() / unit) * unit for age in ages]
    answers = pd.DataFrame(
        {"predicate": [f"age < {age}" for age in ages], "owns": value, "count": counts}
    )
    with released(answers, people, public="age", attacks="bayes") as result:
        assert (result.verdict, result.findings.certain) == (verdict, verdict == "fail")
        assert result.findings.levels[0].cost <= unit / 2


def test_a_file_without_the_secret_or_a_public_column_is_refused(spark):
    with pytest.raises(InputError, match="no column other than 'owns'"):
        released(pd.DataFrame({"owns": ["Yes"], "count": [3]}), people_of())
    with pytest.raises(InputError, match="has no column 'owns'"):
        released(pd.DataFrame({"town": ["Aue"], "count": [3]}), people_of())


def test_the_suggested_commands_lead_from_the_census_tables_to_a_release(spark, data, tmp_path):
    people = pd.read_csv(data / "pums/FultonPUMS5full.csv")[CENSUS_COLUMNS]
    people.melt(var_name="column").drop_duplicates().to_csv(tmp_path / "values.csv", index=False)
    options = [
        "--config",
        ROOT / "conf/reconstruct-tables.toml",
        "--table",
        data / "pums/FultonPUMS5full.csv",
    ]
    options += ["--values", tmp_path / "values.csv", "--trials=4", "--out", tmp_path / "first"]
    codes, advice = [], []
    while options:
        codes.append(run_here(spark, "reconstruct", *options))
        out = tmp_path / options[options.index("--out") + 1]
        summary = summary_of(out)
        advice.append(summary["next_step"]["advice"])
        options = suggested_command(summary)[1] if summary["next_step"]["command"] else None
        assert len(codes) <= 3
    assert codes == [3, 0, 0]
    assert "people whose 'latino' is '1'" in advice[0]
    assert summary["levels"][0]["cost"] < 60
    release = pd.read_csv(out / "release.csv")
    assert release["count"].min() == 0
    check_adds_up(release, "uscitizen")


def test_no_hidden_count_of_a_census_table_follows_from_the_written_file(spark, data, tmp_path):
    options = ["--table", data / "pums/FultonPUMS5full.csv", "--secret=uscitizen", "--max-risk=1"]
    options += ["--crosstab=puma,latino,asian", "--defense=suppress:5", "--max-certain=1000"]
    assert (
        run_here(spark, "reconstruct", *options, "--write-release", "--out", tmp_path / "out") == 0
    )
    release, columns = (
        pd.read_csv(tmp_path / "out/release.csv"),
        ["puma", "latino", "asian", "uscitizen"],
    )
    labels, cells = release[columns].to_numpy()[:, None], release[columns].dropna().to_numpy()
    members, hidden = (
        ((labels == cells) | np.isnan(labels)).all(axis=2) * 1.0,
        release["count"].isna(),
    )
    limits = -members[hidden], -np.ones(hidden.sum()), members[~hidden], release["count"][~hidden]
    assert 8 < hidden.sum() <= 30
    for count in members[hidden]:
        assert -linprog(-count, *limits).fun - linprog(count, *limits).fun > 0.5
