"""No row goes missing between a table's files and an audit."""

import gzip

import pandas as pd
import pyarrow as pa
import pytest

from leakgauge import InputError
from leakgauge.runs.spark import sql_settings
from leakgauge.runs.storage import Location
from running import run_here, summary_of

READERS = [
    Location.read_table,
    lambda table: table.read_arrow(["id"]),
    lambda table: list(table.read_batches()),
]


@pytest.mark.parametrize("read", READERS)
def test_a_table_that_lost_a_part_is_refused_by_every_reader(spark, tmp_path, read):
    table = Location.of(spark, str(tmp_path / "table"))
    table.write_table(spark.range(800, numPartitions=2))
    assert table.read_table().count() == 800
    next((tmp_path / "table").glob("part-*")).unlink()
    with pytest.raises(InputError, match=r"800 rows were written to .* 400 can be read back"):
        read(table)


def test_a_damaged_part_is_refused_though_the_site_ignores_such_files(spark, tmp_path):
    (tmp_path / "table").mkdir()
    alike, unique = "zip\n" + "1\n" * 400, "zip\n" + "".join(f"{n}\n" for n in range(2, 90_000))
    (tmp_path / "table/a.csv.gz").write_bytes(gzip.compress(alike.encode()))
    (tmp_path / "table/b.csv.gz").write_bytes(gzip.compress(unique.encode())[:-20_000])
    options = ["--table", tmp_path / "table", "--keys=zip", "--out", tmp_path / "out"]
    with sql_settings(spark, {"spark.sql.files.ignoreCorruptFiles": "true"}):
        with pytest.raises(InputError, match=r"damaged|cut short"):
            run_here(spark, "reidentify", *options)
        assert spark.conf.get("spark.sql.files.ignoreCorruptFiles") == "true"


def test_long_lines_are_read_though_the_site_skips_them(spark, tmp_path):
    zips = ["1"] * 40 + [f"a very long postcode {number}" for number in range(40)]
    pd.DataFrame({"zip": zips}).to_csv(tmp_path / "table.csv", index=False)
    options = ["--table", tmp_path / "table.csv", "--keys=zip", "--max-risk=0.1"]
    with sql_settings(spark, {"mapreduce.input.linerecordreader.line.maxlength": "10"}):
        assert run_here(spark, "reidentify", *options, "--out", tmp_path / "out") == 3
    assert summary_of(tmp_path / "out")["unique_rows"] == 40


def test_parts_come_back_in_order_and_a_whole_table_replaces_them(workspace):
    table = workspace / "table"
    for part in (10, 2):
        table.write_rows(pd.DataFrame({"id": [part]}), part)
    assert table.read_arrow(["id"])["id"].to_pylist() == [2, 10]
    table.write_rows(iter([]), schema=pa.schema({"id": pa.int32()}))
    assert (table.read_table().count(), table.read_table().dtypes) == (0, [("id", "int")])
