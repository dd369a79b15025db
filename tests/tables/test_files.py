"""Folders that are no plain table, or not a whole one."""

import shutil

import pandas as pd
import pytest

from caveat_texts import doubts
from leakgauge import InputError
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.tables.reader import open_table
from leakgauge.tables.schema import ReadOptions
from running import run_here, summary_of

SCHEMA = ReidentifySettings(keys=("age",)).schemas[0]
MARKERS = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Iceberg": "metadata/v1.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
}


def lake(folder, kind):
    (folder / "data/day=1").mkdir(parents=True)
    for name in ("old", "new"):
        pd.DataFrame({"age": [30, 31]}).to_parquet(folder / f"data/day=1/{name}.parquet")
    (folder / MARKERS[kind]).parent.mkdir()
    (folder / MARKERS[kind]).write_text("{}")


def opened(spark, path):
    return open_table(spark, str(path), SCHEMA, ReadOptions())


@pytest.mark.parametrize("kind", MARKERS)
@pytest.mark.parametrize("path", ["", "people", "people/data/day=1", "people/data/*/*.parquet"])
def test_a_table_with_old_files_is_refused_by_name_however_it_is_reached(
    spark, tmp_path, kind, path
):
    lake(tmp_path / "people", kind)
    with pytest.raises(InputError, match=f"no {kind} connector|of the {kind} table"):
        opened(spark, tmp_path / path)


def test_such_a_table_is_read_through_the_sessions_connector(spark, tmp_path):
    sources = pytest.importorskip("pyspark.sql.datasource", reason="Spark 3.5 has none in Python")

    class Connector(sources.DataSource):
        @classmethod
        def name(cls):
            return "hudi"

        def schema(self):
            return "height int"

    lake(tmp_path, "Hudi")
    session = spark.newSession()
    session._jvm.org.apache.spark.sql.classic.SparkSession.setActiveSession(session._jsparkSession)
    try:
        session.dataSource.register(Connector)
        with pytest.raises(InputError, match=r"no column 'age'.*'height'"):
            opened(session, tmp_path)
    finally:
        spark._jvm.org.apache.spark.sql.classic.SparkSession.setActiveSession(spark._jsparkSession)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_copied_and_unfinished_parts_are_reported(spark, tmp_path, ending):
    for name, ages in {"a": [30, 31], "b": [32, 33], "c": [], "d": []}.items():
        part = pd.DataFrame({"age": ages}, dtype=int)
        getattr(part, f"to_{ending}")(tmp_path / f"{name}.{ending}", index=False)
    assert doubts(opened(spark, tmp_path)) == []
    (tmp_path / "_temporary").mkdir()
    shutil.copy(tmp_path / f"b.{ending}", tmp_path / f"b (1).{ending}")
    unfinished, copied = doubts(opened(spark, tmp_path))
    assert "_temporary" in unfinished
    assert f"'b (1).{ending}', 'b.{ending}'" in copied


def test_a_file_beside_its_packed_copy_is_reported(spark, tmp_path):
    for name in ("a.csv", "a.csv.gz"):
        pd.DataFrame({"age": [30, 31]}).to_csv(tmp_path / name)
    assert "'a.csv', 'a.csv.gz'" in doubts(opened(spark, tmp_path))[0]


def test_an_empty_parquet_part_is_refused_by_name(spark, tmp_path):
    pd.DataFrame({"age": [30]}).to_parquet(tmp_path / "b.parquet")
    (tmp_path / "a.parquet").touch()
    with pytest.raises(InputError, match=r"a\.parquet is empty"):
        opened(spark, tmp_path)


def test_a_store_remembers_an_empty_part_and_no_audit_of_it_passes(spark, tmp_path):
    (tmp_path / "edges").mkdir()
    (tmp_path / "edges/a.csv").write_text(
        "src,dst\n" + "".join(f"{n},{n + 1}\n" for n in range(99))
    )
    (tmp_path / "edges/b.csv").touch()
    pd.DataFrame({"user": range(100), "x": ["a", "b"] * 50}).to_csv(tmp_path / "x.csv", index=False)
    tables = "--edges", tmp_path / "edges", "--profiles", tmp_path / "x.csv"
    assert run_here(spark, "ingest", *tables, "--out", tmp_path / "store") == 0
    options = "--graph", tmp_path / "store", "--attribute=x", "--methods=social", "--max-risk=1"
    assert run_here(spark, "infer", *options, "--out", tmp_path / "out") == 4
    assert "1 is empty ('b.csv')" in summary_of(tmp_path / "out")["warnings"][0]


@pytest.mark.parametrize(("ending", "path"), [("csv", "t"), ("parquet", "t/_day={1,2}/*/p*")])
def test_folders_named_for_a_value_add_a_column(load, tmp_path, ending, path):
    for folder in [
        "_day=1/town=A%2FB+ C",
        "_day=2/town=9%",
        "_day=2/town=__HIVE_DEFAULT_PARTITION__",
    ]:
        (tmp_path / "t" / folder).mkdir(parents=True)
        write = getattr(pd.DataFrame({"age": [30]}), f"to_{ending}")
        write(tmp_path / "t" / folder / f"part.{ending}", index=False)
        (tmp_path / "t" / folder / ".log at 12:30").touch()
    rows, checked = load(path, ReidentifySettings(keys=("age", "_day", "town")).schemas[0])
    assert rows == [("30", "1", "A/B+ C"), ("30", "2", "9%"), ("30", "2", None)]
    assert doubts(checked) == []
