"""A graph's further columns are kept as text, whatever their type or heading."""

import datetime

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import leakgauge
from leakgauge.tables.schema import BEHAVIORS, EDGES, PROFILES


@pytest.mark.parametrize(
    ("content", "schema", "further", "rows"),
    [
        ("1 2 0.5\n2 3 7", EDGES, ("3",), [("1", "2", "0.5"), ("2", "3", "7")]),
        ("1 2 {'w': 3}\n2 3 {}", EDGES, ("data",), [("1", "2", "'w': 3"), ("2", "3", None)]),
        ("src,dst,Note,note\na,b,x,", EDGES, ("Note 3", "note 4"), [("a", "b", "x", None)]),
        (
            ",user,item,`a.b`\n7,u,i,z",
            BEHAVIORS,
            ("column 1", "`a.b`"),
            [("u", "i", None, "7", "z")],
        ),
        (
            ",user,a,b\n7,u,x,y",
            PROFILES,
            ("column 1",),
            [("u", "a", "x", True, "7"), ("u", "b", "y", False, None)],
        ),
    ],
)
def test_in_text(load, tmp_path, content, schema, further, rows):
    (tmp_path / "t").write_text(content)
    found, table = load("t", schema, with_further=True)
    assert (table.further, found, table.caveats) == (further, rows, ())


def test_files_of_a_folder_may_differ_in_them(load, tmp_path):
    for day, content in [(1, "src,dst,a,b\nx,y,1,2"), (2, "B,src,dst\n3,y,z")]:
        (tmp_path / f"t/day={day}").mkdir(parents=True)
        (tmp_path / f"t/day={day}/part.csv").write_text(content)
    rows, table = load("t", EDGES, with_further=True)
    found = pd.DataFrame(rows, columns=["src", "dst", *map(str.lower, table.further)])
    assert found[["a", "b", "day"]].to_numpy().tolist() == [["1", "2", "1"], [None, "3", "2"]]


def test_what_cannot_be_read_stops_a_pass_unless_it_is_withheld(spark, tmp_path, monkeypatch):
    monkeypatch.setitem(vars(BEHAVIORS), "further_columns", 3)
    users = list(range(60))
    cells = {"clock": datetime.time(7), "tags": ["a", "b"], "flag": True, "fourth": 1}
    table = pa.table(
        {"user": users, "item": [user % 2 for user in users]}
        | {k: [v] * 60 for k, v in cells.items()}
    )
    parquet.write_table(table, tmp_path / "likes.parquet")
    profiles = pd.DataFrame({"user": users, "side": ["left", "right"] * 30})
    store = leakgauge.ingest(
        behaviors=tmp_path / "likes.parquet", profiles=profiles, out=tmp_path / "store"
    )
    assert {"[a, b]", "true"} <= {cell.text for cell in store.table("cells").collect()}
    options = {"graph": store, "attribute": "side", "methods": "stacked", "max_risk": 1}
    with leakgauge.infer(**options) as result:
        assert result.verdict == "inconclusive"
        assert "--withheld behaviors.clock,behaviors.fourth" in result.warnings[0]
    with leakgauge.infer(**options, withheld="behaviors.clock,Behaviors.Fourth") as result:
        assert result.verdict == "pass", result.warnings
    with pytest.raises(
        leakgauge.InputError, match=r"no further column; it can be .*'behaviors.tags'"
    ):
        leakgauge.infer(**options, withheld="behaviors.tag")
