import json
import shutil

import pandas as pd
import pytest

import leakgauge
from leakgauge import InputError
from leakgauge.graph import chunks
from leakgauge.graph.store import TABLES
from networks import town
from running import run_here, summary_of

LONG = "123456789012345678901"


@pytest.fixture(scope="module")
def folder(spark, tmp_path_factory):
    """A store of awkward rows, from CSV beside Parquet with integer ids."""
    root = tmp_path_factory.mktemp("awkward [ids] 100%")
    (root / "edges.csv").write_text(f"src,dst\n001,1\n1,001\n001,1\n1,1\n1,{LONG}\n{LONG}2,a@b.c\n")
    (root / "attributes.csv").write_text(
        "user,attribute,value\n1,x,a\n1,x,a\n1,x,b\nghost,x,a\n001,x,\n"
    )
    likes = [(1, "song", 2.0), (1, "song", 4.0), (1, "film", None), (77, "song", 1.0)]
    spark.createDataFrame(likes, "user long, item string, value double").write.parquet(
        str(root / "likes")
    )
    options = ["--edges", root / "edges.csv", "--attributes", root / "attributes.csv"]
    options += ["--behaviors", root / "likes", "--like-value", 3, "--out", root / "store"]
    assert run_here(spark, "ingest", *options) == 0
    return root / "store"


def test_ids_stay_as_typed_and_edges_are_undirected(spark, folder):
    graph = leakgauge.open_graph(spark, folder).graphframe()
    degrees = {row.user: row.degree for row in graph.vertices.orderBy("id").collect()}
    assert degrees == {"001": 1, "1": 2, LONG: 1, f"{LONG}2": 1, "77": 0, "a@b.c": 1, "ghost": 0}
    assert list(degrees) == sorted(degrees)
    pairs = graph.find("(a)-[]->(b)").select("a.user", "b.user").collect()
    assert sorted(map(tuple, pairs)) == [("001", "1"), ("1", LONG), (f"{LONG}2", "a@b.c")]


def test_a_repeated_behavior_keeps_its_largest_value(spark, folder):
    rows = leakgauge.open_graph(spark, folder).table("behaviors").collect()
    assert sorted(map(tuple, rows)) == [(1, 0, 3.0), (1, 1, 4.0), (4, 1, 1.0)]


def test_all_that_was_merged_or_dropped_is_counted(folder):
    summary = summary_of(folder)
    expected = {
        "edge_rows": 6,
        "edges": 3,
        "repeated_edges": 2,
        "self_loops": 1,
        "repeated_behaviors": 1,
        "bare_likes": 1,
        "repeated_attributes": 1,
        "empty_attribute_values": 1,
        "users_only_in_attributes": 1,
    }
    assert expected.items() <= summary["counts"].items()
    assert "1 of the 2 users with attributes" in summary["warnings"][0]
    assert "ghost" not in json.dumps(summary)


def test_degrees_match_the_adjacency_matrix(town_store):
    vertices = town_store.table("vertices").orderBy("id").toPandas()
    assert list(vertices.user) == town().users
    assert list(vertices.degree) == list(town().adjacency().sum(0))


def test_both_engines_write_the_same_store(spark, town_store, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 64)
    frames = (frame.repartition(3) for frame in town().shuffled(0).frames(spark))
    tables = dict(zip(("edges", "behaviors", "attributes"), frames, strict=True))
    tiled = leakgauge.ingest(**tables, engine="tiled", out=tmp_path / "store")
    assert tiled.describe() == town_store.describe()
    for name in TABLES:
        ours, theirs = (
            pd.read_parquet(str(store.location / name)) for store in (town_store, tiled)
        )
        pd.testing.assert_frame_equal(ours, theirs)


def test_stores_that_cannot_be_used_are_refused(spark, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    for part in (copy / "behaviors").iterdir():
        part.unlink()
    pd.read_parquet(folder / "behaviors").head(1).to_parquet(copy / "behaviors/part.parquet")
    with pytest.raises(
        InputError, match=r"damaged: in its table behaviors, the file .* is missing"
    ):
        leakgauge.infer(graph=leakgauge.open_graph(spark, copy), attribute="x")
    shutil.rmtree(copy / "edges")
    with pytest.raises(InputError, match="has lost edges"):
        leakgauge.open_graph(spark, copy)
    (copy / "graph.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="upgrade leakgauge"):
        leakgauge.open_graph(spark, copy)
    (copy / "_SUCCESS").unlink()
    with pytest.raises(InputError, match="not a finished graph store"):
        leakgauge.open_graph(spark, copy)
