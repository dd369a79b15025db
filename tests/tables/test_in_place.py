"""Clean Parquet is read where it lies, and must give the rows that its copy would have."""

import pyarrow as pa
import pytest
from pyarrow import parquet

from leakgauge import InputError
from leakgauge.engines.choice import ENGINES
from leakgauge.tables.reader import open_table
from leakgauge.tables.schema import BEHAVIORS, ReadOptions

ITEMS = ["film", "é", "film"]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("columns", "stays"),
    [
        (
            {"Rating": pa.array([1.5, None, 3], pa.float32()), "item": ITEMS, "User": [7, -8, 9]},
            True,
        ),
        (
            {
                "user": pa.array(list("abc")).dictionary_encode(),
                "item": pa.array([1, 2, 3], "uint32"),
            },
            True,
        ),
        ({"user": ["a", " b", "c"], "item": ITEMS}, False),
        ({"user": ["a", "NULL", "c"], "item": ITEMS}, False),
        ({"user": [7.0, 8.0, 9.0], "item": ITEMS}, False),
        ({"user": [7, 8, 9], "item": ITEMS, "value": ["1", "2", "3"]}, False),
        ({"user": [7, 8, 9], "item": ITEMS, "time": ["1", "2", "3"]}, False),
    ],
)
def test_the_rows_are_those_of_a_copy(workspace, tmp_path, engine, columns, stays):
    parquet.write_table(pa.table(columns), path := tmp_path / "likes 100%.parquet", 2)
    table = open_table(workspace.spark, str(path), BEHAVIORS, ReadOptions())
    saved, copy = table.save(workspace.part("a"), may_stay=True), table.save(workspace.part("b"))
    batches = ENGINES[engine](workspace).ask(lambda batch: batch.table, [saved])
    expected = [row.asDict() for row in copy.frame.collect()]
    assert bool(saved.stored_as) == stays
    assert pa.concat_tables(batches).to_pylist() == expected
    assert [row.asDict() for row in saved.frame.collect()] == expected
    assert (saved.count, saved.caveats) == (3, copy.caveats)


@pytest.mark.parametrize("bad", [{"user": ["a", None]}, {"value": [1.0, float("inf")]}])
def test_bad_rows_are_still_refused(workspace, tmp_path, bad):
    rows = pa.table({"user": ["a", "b"], "item": ["x", "y"]} | bad)
    parquet.write_table(rows, path := tmp_path / "likes.parquet")
    table = open_table(workspace.spark, str(path), BEHAVIORS, ReadOptions())
    with pytest.raises(InputError, match="1 row has"):
        table.save(workspace, may_stay=True)
