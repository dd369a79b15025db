"""The anonymize job: what it writes, and when it writes nothing."""

import csv
import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

import leakgauge
from leakgauge import InputError
from leakgauge.jobs.catalog import load_job
from leakgauge.jobs.command_line import parse
from leakgauge.microdata.anonymize import local_recoding
from running import run_here, summary_of

ROWS = 200


@pytest.fixture(scope="module")
def people():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "Name": [f"person {number}" for number in range(ROWS)],
            "Age": np.char.add(
                random.integers(18, 80, ROWS).astype(str), random.choice(["", ".0"], ROWS)
            ),
            "a.b": random.choice(["=1+1", "<script>", "NA"], ROWS),
            "phone": np.arange(ROWS),
            "case": [f"{number:04}" for number in random.permutation(ROWS)],
            "note": random.choice(["1e+05", "NA", '@Zoë; "x"\nmore', ""], ROWS),
            "home": np.arange(ROWS) // 2,
            "illness": np.where(np.arange(ROWS) % 5, "flu", "gout"),
        }
    )


@pytest.fixture
def anonymize(spark, tmp_path):
    def run(table, *options):
        table.to_csv(tmp_path / "people.csv")
        given = "--table", tmp_path / "people.csv", "--keys=age,a.b", "--ordered=age", "--overwrite"
        code = run_here(spark, "anonymize", *given, *options, "--out", tmp_path / "out")
        return code, summary_of(tmp_path / "out")

    return run


def test_it_writes_a_safe_table_that_keeps_the_other_columns_as_typed(anonymize, people, tmp_path):
    options = "--k=4", "--sensitive=illness", "--l=2", "--id=name", "--drop=phone", "--drop=home"
    options += "--household=home", "--missing=NA", "--keep=case,note", "--max-risk=1"
    code, summary = anonymize(people, *options)
    assert (code, summary["risks"]["singled_out"]["high"], summary["before"]["risk"]["low"]) == (
        0,
        0,
        1,
    )
    written = pd.read_parquet(tmp_path / "out/table")
    assert list(written) == ["Age", "a.b", "case", "note", "illness"]
    classes = written.groupby(["Age", "a.b"], dropna=False)
    assert (classes.size().min(), classes.illness.nunique().min()) == (4, 2)
    assert (summary["after"]["k_anonymity"], summary["after"]["classes"]) == (
        4,
        len(classes.size()),
    )
    assert summary["suppressed_cells"] == (written == "*").sum().sum()
    kept = written.iloc[:, 2:].fillna("")
    places = pd.Index(people.case).get_indexer(kept.case)
    assert kept.equals(people.loc[places, list(kept)].reset_index(drop=True))
    assert abs(spearmanr(places, range(ROWS)).statistic) < 0.4
    for own in summary["kept_columns"]:
        alone = ~written.duplicated(["Age", "a.b", own["column"]], keep=False)
        assert own["unique_rows_with_keys"] == alone.sum()
        assert own["is_nearly_unique"] == (own["column"] == "case")
    notes = summary["warnings"]
    assert all(note.startswith("Note: ") for note in notes)
    assert "row numbers" in notes[0]
    assert "equal numbers such as 3.0 and 3" in notes[1]
    assert (summary["after"]["trusted"], summary["before"]["doubts"]) == (True, [])

    with (tmp_path / "out/table.csv").open(newline="") as file:
        cells = pd.DataFrame(csv.DictReader(file))
    assert not cells.stack().str.match("[=@]").any()
    assert cells.map(lambda cell: cell.removeprefix("'")).equals(written.fillna(""))
    assert "<script>" not in (tmp_path / "out/report.html").read_text()

    code, summary = anonymize(people[["Age", "a.b", "home"]], "--k=4", "--household=home")
    assert (code, summary["rules"]) == (3, {"--k 4": True, "--k 4 for households": False})
    assert "Add that column to --drop" in summary["obstacles"][0]
    assert not list((tmp_path / "out").glob("table*"))


def test_k_counts_people_and_a_column_that_ties_their_rows_is_not_kept(anonymize, people, tmp_path):
    visits, options = pd.concat([people[["Name", "Age", "a.b"]]] * 3), ("--k=3", "--id=name")
    code, summary = anonymize(visits, *options)
    assert (code, summary["after"]["k_anonymity"], summary["after"]["people"]) == (0, 3, ROWS)
    written = pd.read_parquet(tmp_path / "out/table")
    assert (list(written), len(written)) == (["Age", "a.b"], 3 * ROWS)
    code, summary = anonymize(visits.assign(case=people.case), *options, "--keep=case")
    assert (code, summary["rules"]) == (3, {"--k 3": True, "the rule for --keep case": False})


def test_a_second_table_is_written_only_if_audited_with_the_first(spark, people, tmp_path):
    def anonymize(table=people[["Age", "a.b", "illness"]], **options):
        options = {"keys": ["Age", "a.b"], "drop": "illness", "k": 4} | options
        return leakgauge.anonymize(table=table, **options)

    first, other_roles = anonymize(), {"keys": "illness", "drop": ["Age", "a.b"]}
    assert anonymize(**other_roles, summary_only=True).verdict == "pass"
    second = anonymize(**other_roles)
    assert (first.verdict, second.verdict, second.tables) == ("pass", "inconclusive", {})
    assert "--compare" in second.summary["next_step"]["advice"]
    assert anonymize(**other_roles, compare=first).summary["written"]
    assert anonymize().summary["written"]
    others = people[["Age", "a.b", "illness"]].assign(Age=30, illness="flu")
    assert anonymize(others).summary["written"]


def test_a_target_that_cannot_be_met_writes_no_table(anonymize, people, tmp_path):
    code, summary = anonymize(people, "--k=201", "--sensitive=illness", "--l=3")
    assert (code, summary["rules"]) == (3, {"--k 201": False, "--l 3": False})
    assert "The target cannot be met, so no table was written." in " ".join(summary["text"])
    assert (summary["information_loss"], summary["after"]) == (None, None)
    assert not list((tmp_path / "out").glob("table*"))


def test_joined_files_gain_no_secret_and_codes_stay_as_typed(spark, tmp_path):
    part = "\ufeffcode,dose,illness\n250.1,1.50,flu\n250.10,1.50,flu\n"
    (tmp_path / "people.csv").write_text(part + part.replace("flu", "gout"))
    (tmp_path / "code.csv").write_text("250.1;250\n250.10;250")
    options = ["--table", tmp_path / "people.csv", "--hierarchies", tmp_path / "code.csv", "--k=2"]
    options += ["--keys=code", "--keys=dose,CODE", "--sensitive=illness", "--max-risk=0.5"]
    assert run_here(spark, "anonymize", *options, "--out", tmp_path / "out") == 0
    assert summary_of(tmp_path / "out")["after"]["sensitive"]["illness"]["distinct_l"] == 2
    written = pd.read_csv(tmp_path / "out/table.csv", dtype=str).value_counts(["code", "dose"])
    assert dict(written) == {("250.1", "1.50"): 2, ("250.10", "1.50"): 2}


def test_rows_that_are_written_without_any_content_are_counted(spark, tmp_path):
    (tmp_path / "people.csv").write_text("name,town\na,\nb,\nc,Oslo\nd,Oslo\n")
    options = "--table", tmp_path / "people.csv", "--keys=town", "--id=name", "--k=2"
    assert run_here(spark, "anonymize", *options, "--out", tmp_path / "out") == 0
    assert summary_of(tmp_path / "out")["after"]["class_sizes"] == [[2, 2]]


def test_blocks_that_all_lack_people_are_written_as_one_class(anonymize, people, monkeypatch):
    monkeypatch.setattr(local_recoding, "BLOCK_ROWS", 20)
    monkeypatch.setattr(local_recoding, "SAMPLED_PER_BLOCK", 20)
    visits = pd.concat([people[["Name", "Age", "a.b"]][:50]] * 2)
    code, summary = anonymize(visits, "--k=30", "--id=name")
    assert (code, summary["dropped_rows"], summary["after"]["class_sizes"]) == (0, 0, [[50, 1]])


def test_a_misspelt_column_to_drop_is_refused_and_not_released(anonymize, people):
    with pytest.raises(InputError, match="no column 'fone'"):
        anonymize(people, "--k=2", "--drop=fone")


def test_a_typed_table_keeps_its_types_and_no_seed_gives_its_order(spark, tmp_path):
    columns = "row int, zip long, born date, seen timestamp, paid decimal(9,2), ok boolean"
    moment, born = datetime.datetime(9000, 1, 2, 3, 4, 5, 6), datetime.date(1400, 1, 1)
    rows = [(at, at % 4, born, moment, Decimal("1.50"), at % 3 == 0 or None) for at in range(30)]
    table = spark.createDataFrame([rows[13 * at % 30] for at in range(30)], columns)
    kept = table.drop("zip").columns
    (tmp_path / "people_hierarchy_ZIP.csv").write_text("0;a\n1;a\n2;b\n3;b", encoding="utf-16")
    orders = []
    for _ in range(2):
        with leakgauge.anonymize(
            table=table, keys="zip", k=9, hierarchies=tmp_path, keep=kept
        ) as result:
            written = result.tables["table"]
            assert written.drop("zip").dtypes == table.drop("zip").dtypes
            orders.append([tuple(row) for row in written.collect()])
    assert sorted(orders[0]) == [(at, "aabb"[own], *rest) for at, own, *rest in rows]
    assert orders[0] != orders[1]
    with pytest.raises(InputError, match=r"'lists'.*array<int>.*--drop"):
        leakgauge.anonymize(table=table.selectExpr("zip", "array(1) lists"), keys="zip", k=2)


def test_global_recoding_of_adult_reaches_the_optimum(spark, data, tmp_path):
    folder = data / "adult/hierarchies"
    paths = {file.stem: pd.read_csv(file, sep=";", header=None) for file in folder.iterdir()}
    options = ["--table", data / "adult/adult.csv", "--hierarchies", folder, "--recoding=global"]
    options += [
        "--keys",
        ",".join(paths),
        "--k=5",
        "--drop=salary-class",
        "--out",
        tmp_path / "out",
    ]
    assert run_here(spark, "anonymize", *options) == 0
    summary, written = summary_of(tmp_path / "out"), pd.read_csv(tmp_path / "out/table.csv")
    assert written.groupby(list(paths)).size().min() == 5
    lost = 8 * (30_162 - len(written))
    for key, level in summary["global_levels"]["levels"].items():
        under = written[key].map(paths[key][level].value_counts())
        lost += ((under - 1) / (len(paths[key]) - 1)).sum(skipna=False)
    assert summary["information_loss"] == pytest.approx(lost / 8 / 30_162)
    assert round(summary["information_loss"], 4) == 0.2271
    assert summary["global_levels"]["is_optimal"]
    assert "Holand" not in (tmp_path / "out/summary.json").read_text()  # of one person


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--k 1", "--k takes a whole number from 2"),
        ("--l 2", "--l needs --sensitive"),
        ("--drop A", "cannot name one of the --keys"),
        ("--ordered c", "--ordered takes some of the --keys"),
        (f"--keys {','.join(map(str, range(33)))}", "limit of 32"),
    ],
)
def test_bad_options_are_refused(flags, message):
    k = "" if flags.startswith("--k ") else "--k 5"
    with pytest.raises(InputError, match=message):
        parse(load_job("anonymize"), f"--table t --keys a,b {k} --out o {flags}".split())
