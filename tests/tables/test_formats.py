"""Files that are no text: each is read with its own missing values, or refused by name."""

import datetime
import decimal
import gzip
import io
import pickle
import uuid
import zipfile
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import parquet

from caveat_texts import doubts, others
from leakgauge import InputError
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.tables import files, statistical
from leakgauge.tables.reader import check_headers, open_pandas, open_table
from leakgauge.tables.schema import BEHAVIORS, EDGES, ReadOptions

PEOPLE = ReidentifySettings(keys=("town", "year")).schemas[0]
TABLE = pd.DataFrame({"town": ["Genf", "NA", ""], "year": [1980, np.nan, 1975], "pay": 1.5})
ROWS = [("Genf", "1980"), ("NA", None), (None, "1975")]


def write_spss(path):
    pyreadstat.write_sav(TABLE.fillna(-9), path, missing_ranges={"year": [-9]})


@pytest.mark.parametrize(
    "write",
    [
        lambda path: TABLE.to_stata(path, write_index=False),
        write_spss,
        lambda path: pyreadstat.write_xport(TABLE, path),
    ],
    ids=["Stata", "SPSS", "SAS"],
)
def test_statistical_files(load, tmp_path, write, monkeypatch):
    write(tmp_path / "t")
    rows, checked = load("t", PEOPLE)
    assert (rows, checked.further, others(checked)) == (ROWS, ("pay",), [])
    monkeypatch.setattr(statistical, "MAX_CELLS", 5)
    with pytest.raises(InputError, match="limit of 5 cells"):
        load("t", PEOPLE)


def test_kinds_of_missing_value_in_a_key_raise_a_doubt_until_they_are_named(load, tmp_path):
    people = pd.DataFrame({"town": "Genf", "year": [1980, "a", "b"]})
    pyreadstat.write_dta(people, tmp_path / "t", missing_user_values={"year": ["a", "b"]})
    assert "give --missing .a,.b;" in doubts(load("t", PEOPLE)[1])[0]
    rows, checked = load("t", PEOPLE, "--missing .a,.b")
    assert ([year for _, year in rows], doubts(checked)) == (["1980", None, None], [])


def test_formulas_without_results_raise_a_doubt(spark, tmp_path):
    TABLE.assign(year="=1+1").to_excel(tmp_path / "t.xlsx", engine="openpyxl")
    table = open_table(spark, str(tmp_path / "t.xlsx"), PEOPLE, ReadOptions())
    assert "every cell of 'year' is empty" in doubts(table)[0]


def test_a_frame_gets_the_checks_of_the_file_that_it_was_read_from(
    load, spark, workspace, tmp_path
):
    (tmp_path / "t").write_text("town,year\nWhere?,When?\nGenf,1\n,\ntown,year\nGraz,2\nGraz,\n")
    frame = pd.read_csv(tmp_path / "t", dtype=str)
    rows, of_file = load("t", PEOPLE)
    checked = open_pandas(spark, frame, PEOPLE, ReadOptions()).save(workspace)
    assert sorted(map(tuple, checked.frame.collect()), key=str) == rows
    assert (doubts(checked), others(checked)) == (doubts(of_file), others(of_file))
    assert (len(rows), len(doubts(checked)), len(others(checked))) == (4, 1, 2)


def test_a_workbook(load, tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet("All people")
    for row in [["Births"], [], [None, "Town", "year"], [1, "007", 1980], [], [2, "NA", "#N/A"]]:
        sheet.append(row)
    sheet.append([3, None, datetime.date(1975, 3, 1)])
    sheet.merge_cells("B6:B7")
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"sheets 'Sheet', 'All people'.*--sheet table=Sheet"):
        load("t.xlsx", PEOPLE)
    rows, checked = load("t.xlsx", PEOPLE, "--sheet 'table=all people'")
    assert rows == [("007", "1980"), ("NA", "1975-03-01"), ("NA", None)]
    assert len(others(checked)) == 2  # of the title and the empty row
    assert len(checked.further) == 1
    monkeypatch.setattr(files, "FORMATS", [replace(files.WORKBOOK, max_bytes=1000)])
    with pytest.raises(InputError, match=r"past the limit .* for a workbook"):
        load("t.xlsx", PEOPLE)


def test_matrix_market(load, tmp_path):
    banner = "%%MatrixMarket matrix coordinate real symmetric\n% a note\n"
    (tmp_path / "t.mtx.gz").write_bytes(gzip.compress(f"{banner}9 9 2\n9 1 0.5\n3 2 0\n".encode()))
    assert load("t.mtx.gz", EDGES, with_further=True)[0] == [("1", "9", "0.5"), ("9", "1", "0.5")]
    for body, message in [("9 9 2\n9 1 1\n", "not a complete"), ("9 8 1\n2 1 1\n", "same users")]:
        (tmp_path / "t.mtx").write_text(banner.replace("symmetric", "general") + body)
        with pytest.raises(InputError, match=message):
            load("t.mtx", EDGES)


def test_only_the_wanted_columns_of_each_parquet_file_are_read(load, tmp_path):
    (tmp_path / "t").mkdir()
    first = {
        "user": pa.array([decimal.Decimal(10), decimal.Decimal(0)], pa.decimal128(38, 10)),
        "item": [b"text", b"\xff\x01"],
        "key": pa.array([uuid.UUID(int=1).bytes] * 2, pa.uuid()),
    }
    second = {"ITEM": pa.array([86_400 * 10**9, -1], pa.timestamp("ns")), "user": [1, 2]}
    parquet.write_table(pa.table(first), tmp_path / "t/a.parquet")
    parquet.write_table(pa.table(second | {"key": ["x", "y"]}), tmp_path / "t/b.parquet")
    assert [row[:2] for row in load("t", BEHAVIORS)[0]] == [
        ("0", "ff01"),
        ("1", "1970-01-02"),
        ("10", "text"),
        ("2", "1969-12-31 23:59:59.999999999"),
    ]


def test_a_time_of_day_in_parquet_is_refused_by_name(load, tmp_path):
    table = pa.table({"user": ["a"], "item": pa.array([1], pa.time64("us"))})
    parquet.write_table(table, tmp_path / "t")
    with pytest.raises(InputError, match=r"'item' .* has a type that Spark cannot read"):
        load("t", BEHAVIORS)


def test_cells_of_pandas_are_read_as_its_csv_file_would_hold_them(spark, workspace):
    columns = {
        "large": pd.array([2**60 + 1, None], "Int64"),
        "unsigned": np.array([2**64 - 1, 0], "uint64"),
        "kinds": pd.Categorical(["a", None]),
        "mixed": [1, "b"],
        "bands": pd.cut([1, 9], [0, 5, 10]),
        "days": pd.to_datetime(["1999-12-31", None]),
        "times": pd.to_datetime(["2021-03-28 02:30:00", None]),
        "nothing": [None, pd.NA],
    }
    frame = pd.DataFrame(columns, index=pd.Index([7, 8], name="index"))
    expected = pd.read_csv(io.StringIO(frame.to_csv()), dtype=str).replace({np.nan: None})
    schema = ReidentifySettings(keys=tuple(expected.columns)).schemas[0]
    rows = open_pandas(spark, frame, schema, ReadOptions()).save(workspace).frame.collect()
    assert sorted(map(list, rows)) == expected.to_numpy().tolist()


def zipped():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("t.csv", "src,dst\n1,2\n")
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.zip", zipped(), "binary data.*PK.*Unpack an archive"),
        ("t.csv", gzip.compress(b"1,2\n"), r"binary data.*must end in \.gz"),
        ("t.tar", b"t.csv" + bytes(252) + b"ustar", "binary data"),
        ("t.pkl", pickle.dumps([1]), "binary data"),
        ("t.pdf", b"%PDF-1.4\n%\xe2\xe3\n1 0 obj\n\x03", "binary data.*'%PDF"),
        ("t.json", b'\xef\xbb\xbf{"src": 1, "dst": 2}\n', "structured document, such as JSON"),
        ("t.gml", b"graph [\n node [ id 1 ]\n]", r"structured document.*'graph \["),
        ("t.net", b"*Vertices 2\n1 a\n2 b\n", r"structured document.*'\*Vertices"),
        ("t.xml", b'<?xml version="1.0"?>\n<graphml>', "structured document.*<graphml>"),
        ("t.csv", b"version https://git-lfs.example/v1\noid 1\n", "structured document.*git-lfs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_forms_are_refused_with_the_cause_before_java_starts(
    tmp_path, name, content, message
):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        check_headers(tmp_path / name, EDGES, ReadOptions())


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"compression": "brotli"}, "compressed with Brotli"),
        ({"use_byte_stream_split": ["year"]}, "the encoding BYTE_STREAM_SPLIT"),
        ({"compression": "none", "write_page_checksum": True}, "probably damaged"),
    ],
)
def test_parquet_that_spark_cannot_read_is_refused_by_name(load, tmp_path, written, message):
    table = pa.table({"town": ["Genf"] * 3, "year": [1.0, 1975.0, 2.0]})
    parquet.write_table(table, tmp_path / "t", use_dictionary=False, **written)
    if "write_page_checksum" in written:
        year, other = np.float64(1975).tobytes(), np.float64(1976).tobytes()
        (tmp_path / "t").write_bytes((tmp_path / "t").read_bytes().replace(year, other))
    with pytest.raises(InputError, match=message):
        load("t", PEOPLE)


def test_ancient_dates_in_parquet(spark, workspace, tmp_path):
    table = pa.table({"town": ["Genf"], "year": [datetime.date(1500, 1, 1)]})
    parquet.write_table(table, tmp_path / "t")
    saved = open_table(spark, str(tmp_path / "t"), PEOPLE, ReadOptions()).save(workspace)
    assert list(map(tuple, saved.frame.collect())) == [("Genf", "1500-01-01")]


@pytest.mark.parametrize(
    "line",
    ["(1, {}) (3, 4) {{}}", "[1, {}]", "('a', 'b{}')", "(1, {}, {{'w': 1}})", "1,2 {},4", "1: {}"],
)
def test_pairs_in_an_edge_list_are_refused(tmp_path, line):
    (tmp_path / "t").write_text("".join(line.format(number) + "\n" for number in (2, 5, 6)))
    with pytest.raises(InputError, match=r"brackets span|more than one separator"):
        check_headers(tmp_path / "t", EDGES, ReadOptions())


def test_quoted_pairs_are_ids(tmp_path):
    (tmp_path / "t").write_text('"(1, 2)" "(3, 4)"\n"(1, 2)" :(\n')
    check_headers(tmp_path / "t", EDGES, ReadOptions())
