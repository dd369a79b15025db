import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import leakgauge
from leakgauge import InputError
from leakgauge.caveats import doubt, note, warning
from leakgauge.engines.task import TaskEngine
from leakgauge.graph import chunks
from leakgauge.graph.chunks import Entries
from leakgauge.graph.store import TABLES, load_graph, save_graph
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
    assert replace(tiled, location=town_store.location) == town_store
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


def dense(engine, entries):
    return np.vstack([chunk.matrix(len(town().users)).toarray() for chunk in engine.fetch(entries)])


def test_a_directed_store_of_profiles_and_attributes(spark, workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 64)
    users, rows = town().users, town().attributes
    edges = pd.concat([town().edges, town().edges.head(9)])
    edges.set_axis(["follower", "followee"], axis=1).to_csv(tmp_path / "edges", index=False)
    rows.query("attribute == 'city'").to_csv(tmp_path / "attributes", index=False)
    pets = rows.query("attribute == 'pet'").pivot_table("value", "user", "attribute", "first")
    pets.rename_axis("id").to_csv(tmp_path / "profiles")
    options = [f"--{name}={tmp_path / name}" for name in ("edges", "attributes", "profiles", "out")]
    assert run_here(spark, "ingest", *options, "--directed", "--columns=user=id") == 0

    expected = np.zeros((len(users), len(users)))
    expected[edges.src.map(users.index), edges.dst.map(users.index)] = 1
    np.fill_diagonal(expected, 0)
    engine, store = TaskEngine(workspace), leakgauge.open_graph(spark, tmp_path / "out")
    graph = load_graph(engine, store)
    assert (dense(engine, engine.map(Entries.as_src, graph.links.friends)) == expected).all()
    assert (dense(engine, graph.links.friends) == town().adjacency()).all()
    summary = summary_of(tmp_path / "out")
    assert summary["counts"]["follows"] == expected.sum()
    assert summary["counts"]["mutual_edges"] == (expected * expected.T).sum() / 2
    stored = pd.read_parquet(tmp_path / "out/attributes")
    named = zip(np.array(users)[stored.id], stored.attribute, stored.value, strict=True)
    assert set(named) == set(rows.itertuples(index=False, name=None))
    shutil.rmtree(tmp_path / "out/follows")
    with pytest.raises(InputError, match="has lost follows"):
        leakgauge.open_graph(spark, tmp_path / "out")


def test_a_store_keeps_who_came_first_in_each_edge(town_store, workspace):
    rows, users = town().edges.query("src != dst"), town().users
    first = pd.crosstab(rows.src, rows.dst).reindex(index=users, columns=users, fill_value=0)
    engine = TaskEngine(workspace)
    friends = load_graph(engine, town_store).links.friends
    assert (dense(engine, engine.map(Entries.as_src, friends)) == first.to_numpy()).all()
    shares = town_store.table("vertices").orderBy("id").toPandas().first_share
    expected = first.sum(axis=1) / (first.sum(axis=1) + first.sum(axis=0))
    np.testing.assert_allclose(shares, expected.fillna(0.5), rtol=1e-6)


def test_a_store_keeps_as_cells_all_that_merging_loses(spark, folder):
    store = leakgauge.open_graph(spark, folder)
    users = dict(store.table("vertices").select("id", "user").collect())
    columns = {column.number: (column.table, column.holds) for column in store.columns}
    cells = store.table("cells").collect()
    assert sorted(
        (*columns[cell.column], users[cell.id], cell.text)
        for cell in cells
        if columns[cell.column][1] != "order"
    ) == [
        ("attributes", "blanks", "001", "x"),
        ("attributes", "repeats", "1", "2"),
        ("behaviors", "ratings", "1", ""),
        ("behaviors", "ratings", "1", "2"),
        ("behaviors", "ratings", "1", "4"),
        ("behaviors", "repeats", "1", "2"),
        ("edges", "loops", "1", ""),
        ("edges", "repeats", "001", "2"),
        ("edges", "repeats", "1", "2"),
    ]
    places = [(users[c.id], c.row) for c in cells if columns[c.column] == ("attributes", "order")]
    assert places == [("1", 0), ("ghost", 3)]


def test_a_separator_at_the_end_of_each_line_makes_no_column(spark, tmp_path):
    (tmp_path / "likes.csv").write_text("user,item,note,,\n1,song,,x,\n2,film,,,\n")
    tables = {
        "behaviors": tmp_path / "likes.csv",
        "profiles": pd.DataFrame({"user": [1], "x": "a"}),
    }
    store = leakgauge.ingest(**tables, out=tmp_path / "store")
    assert [each.heading for each in store.columns if each.holds == "further"] == [
        "note",
        "column 4",
    ]


def test_an_old_store_has_no_direction_to_ask_for(spark, tmp_path):
    path = Path(__file__).parent.parent / "releases/first/store"
    store = leakgauge.open_graph(spark, path)
    with pytest.raises(InputError, match="ingest again with --directed"):
        leakgauge.defend(graph=store, attribute="city", directed=True)
    with pytest.raises(InputError, match="ingest again with --directed"):
        run_here(spark, "infer", "--graph", path, "--directed", "--attribute=x", "--out", tmp_path)


def test_a_store_keeps_the_severity_of_each_caveat(spark, town_store, workspace):
    engine, caveats = TaskEngine(workspace), (doubt("misread"), warning("odd"), note("aside"))
    graph = replace(load_graph(engine, town_store), caveats=caveats)
    location = save_graph(engine, graph, workspace / "store").location
    (location / "_SUCCESS").write_bytes(b"")
    store = leakgauge.open_graph(spark, str(location))
    assert (store.caveats, store.warnings) == (caveats, ("misread", "odd", "Note: aside"))
    assert (location / "graph.json").read_json()["doubts"] == ["misread"]
