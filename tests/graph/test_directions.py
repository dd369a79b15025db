import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import leakgauge
from leakgauge import InputError
from leakgauge.engines.engine import SavedTable
from leakgauge.engines.task import TaskEngine
from leakgauge.graph import chunks
from leakgauge.graph.ingest import build_graph
from leakgauge.graph.store import load_graph
from networks import town
from running import run_here, summary_of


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
    assert (dense(engine, graph.links.follows) == expected).all()
    assert (dense(engine, graph.links.followers) == expected.T).all()
    assert (dense(engine, graph.links.friends) == town().adjacency()).all()
    assert graph.first_shares is None
    summary = summary_of(tmp_path / "out")
    assert summary["counts"]["follows"] == expected.sum()
    assert summary["counts"]["mutual_edges"] == (expected * expected.T).sum() / 2
    assert "--directed" not in str(summary["warnings"])
    stored = pd.read_parquet(tmp_path / "out/attributes")
    named = zip(np.array(users)[stored.id], stored.attribute, stored.value, strict=True)
    assert set(named) == set(rows.itertuples(index=False, name=None))
    shutil.rmtree(tmp_path / "out/follows")
    with pytest.raises(InputError, match="has lost follows"):
        leakgauge.open_graph(spark, tmp_path / "out")


def test_a_store_keeps_how_often_each_user_comes_first(town_store, workspace):
    rows = town().edges.query("src != dst")
    first, second = (rows[end].value_counts().reindex(town().users).fillna(0) for end in rows)
    engine = TaskEngine(workspace)
    graph = load_graph(engine, town_store)
    shares = np.concatenate(engine.fetch(graph.first_shares))
    np.testing.assert_allclose(shares, (first / (first + second)).fillna(0.5), rtol=1e-6)
    assert graph.links.follows is graph.links.followers is None
    assert "--directed" not in str(graph.warnings)


def test_an_old_store_has_no_direction_to_ask_for(spark, workspace, tmp_path):
    path = Path(__file__).parent.parent / "releases/first/store"
    store = leakgauge.open_graph(spark, path)
    assert load_graph(TaskEngine(workspace), store).direction_pieces == []
    with pytest.raises(InputError, match="ingest again with --directed"):
        leakgauge.defend(graph=store, attribute="city", directed=True)
    with pytest.raises(InputError, match="ingest again with --directed"):
        run_here(spark, "infer", "--graph", path, "--directed", "--attribute=x", "--out", tmp_path)


PAIRS = np.random.default_rng(0).permutation(np.transpose(np.triu_indices(60, 1)))[:400]


@pytest.mark.parametrize(
    ("ends", "headings", "sign"),
    [
        (PAIRS, ("src", "dst"), None),
        ([*PAIRS, *PAIRS[:, ::-1]], ("follower", "followee"), None),
        ([*PAIRS, *PAIRS[:150]], (), None),
        (np.random.default_rng(0).integers(0, 40, (900, 2)), (), None),
        ([*PAIRS, *PAIRS[:120, ::-1]], (), "120 of the 400 pairs"),
        (PAIRS, ("Follower", "followee_id"), "headings"),
    ],
    ids=["once", "twice", "repeated", "by chance", "some twice", "named"],
)
def test_edges_that_look_directed_get_a_warning(spark, workspace, ends, headings, sign):
    edges, location = pd.DataFrame(np.array(ends).astype(str), None, ["src", "dst"]), workspace.root
    location.write_rows(edges)
    rows = SavedTable(
        "edges", location, location.read_table("src string, dst string"), len(edges), headings
    )
    warnings = build_graph(TaskEngine(workspace), [rows]).warnings
    found = [sign in text for text in warnings if "--directed" in text]
    assert found == ([True] if sign else [])
