import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.engines.task import TaskEngine
from leakgauge.graph import product
from leakgauge.graph.chunks import CHUNK_ENTRIES, MAX_CHUNKS, Chunking, Entries
from leakgauge.graph.kernel import add_products
from leakgauge.graph.product import spectral_radius
from leakgauge.runs.workspace import Workspace
from networks import sparse_matrix, town


@pytest.mark.parametrize("least_kernel_cells", [0, 10**9], ids=["kernel", "scipy"])
@given(
    st.sampled_from([(1, np.float32), (25, np.float32), (9, np.float64)]),
    st.integers(0, 200),
    st.booleans(),
    st.integers(1, 30),
    st.integers(0, 99),
)
def test_the_product_equals_a_dense_one(
    least_kernel_cells, form, count, weighted, chunk_rows, seed
):
    """The operand has two parts, and is read in several bands."""
    width, kind = form
    random, engine, chunking = (
        np.random.default_rng(seed),
        TaskEngine(None),
        Chunking(30, chunk_rows),
    )
    rows, columns = random.integers(30, size=count), random.integers(60, size=count)
    weights = random.random(count, np.float32) if weighted else np.ones(count, np.float32)
    dense, operands = np.zeros((30, 60)), random.random((2, 30, width), kind)
    np.maximum.at(dense, (rows, columns), weights)

    def entries(chunk):
        inside = np.isin(rows, chunking.span(chunk))
        return Entries.of(
            chunking.span(chunk),
            rows[inside],
            columns[inside],
            weights[inside] if weighted else None,
        )

    matrix = engine.map(entries, chunking.chunks)
    parts = [
        engine.map(lambda at, part=part: part[chunking.span(at)], chunking.chunks)
        for part in operands
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(product, "MIN_KERNEL_CELLS", least_kernel_cells)
        for name in ("BAND_BYTES", "SCIPY_BAND_BYTES"):
            patch.setattr(product, name, 100 * width)
        found = product.multiply(
            engine, matrix, parts, np.add, parts[0], chunking=chunking, width=width
        )
    expected = dense @ np.vstack(operands) + operands[0]
    np.testing.assert_allclose(
        np.vstack(engine.fetch(found)), expected, rtol=80 * np.finfo(kind).eps
    )


@pytest.mark.parametrize(
    ("rows", "columns"), [([-1], [0]), ([4], [0]), ([0], [4]), ([0], [-1]), ([0, 0, 0], [0, 9, 1])]
)
def test_the_kernel_refuses_entries_that_are_out_of_place(rows, columns):
    square, entries = (
        np.zeros((4, 1), np.float32),
        Entries(range(4), np.int32(rows), np.int32(columns)),
    )
    with pytest.raises(IndexError, match="do not fit"):
        add_products([square], [entries], [square], 0)


@given(st.integers(1, 2**31 - 1), st.integers(0, 2_000))
def test_chunks_cover_the_rows_and_stay_small(rows, degree):
    chunking = Chunking.of(rows, rows * degree)
    last = chunking.span(len(chunking.chunks.keys) - 1)
    assert last.start < last.stop == rows
    assert chunking.chunk_rows * degree <= CHUNK_ENTRIES
    assert degree or len(chunking.chunks.keys) <= MAX_CHUNKS


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        pytest.param((np.arange(100_000), np.full(100_000, 100_000)), 100_000**0.5, id="star"),
        pytest.param((np.arange(49_999), np.arange(1, 50_000)), 2.0, id="path"),
        pytest.param((np.arange(100), np.roll(np.arange(100), 1)), 2.0, id="ring"),
    ],
)
def test_bipartite_graphs(ends, expected):
    rows, columns = np.concatenate(ends), np.concatenate(ends[::-1])
    engine, chunking = TaskEngine(Workspace(None)), Chunking.of(int(rows.max()) + 1, len(rows))
    friends = sparse_matrix(engine, chunking, rows, columns)
    assert spectral_radius(engine, friends, chunking) == pytest.approx(expected, rel=2e-3)


def test_the_stored_radius_is_the_largest_eigenvalue(town_store):
    expected = np.linalg.eigvalsh(town().adjacency())[-1]
    assert town_store.shape.spectral_radius == pytest.approx(expected, rel=1e-4)


def test_a_large_graphs_radius_is_a_close_upper_bound_though_a_small_clique_sets_it(monkeypatch):
    monkeypatch.setattr(product, "MANY_USERS", 0)
    users, clique = 1_000_000, 5
    ring, (one, other) = np.arange(clique, users), np.nonzero(1 - np.eye(clique))
    ids = np.concatenate([ring, np.roll(ring, 1), one])
    columns = np.concatenate([np.roll(ring, 1), ring, other])
    engine, chunking = TaskEngine(Workspace(None)), Chunking(users, users)
    friends = engine.map(lambda _: Entries.of(range(users), ids, columns), chunking.chunks)
    assert clique - 1 - 1e-4 <= spectral_radius(engine, friends, chunking) <= 1.01 * (clique - 1)
