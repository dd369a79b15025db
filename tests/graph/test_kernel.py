import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from leakgauge.graph.kernel import add_tile


@given(st.sampled_from([1, 3, 16, 25]), st.integers(0, 200), st.booleans(), st.integers(0, 99))
def test_a_tile_adds_scipys_product(width, entries, weighted, seed):
    random = np.random.default_rng(seed)
    rows, columns = random.integers(30, size=entries), random.integers(20, size=entries)
    weights = random.random(entries, np.float32) if weighted else np.ones(entries, np.float32)
    chunk, total = random.random((20, width), np.float32), np.ones((30, width), np.float32)
    add_tile(
        total,
        100,
        rows.astype("i4") + 100,
        columns.astype("u2"),
        weights[: entries * weighted],
        chunk,
    )
    expected = 1 + sparse.coo_array((weights, (rows, columns)), (30, 20)) @ chunk
    np.testing.assert_allclose(total, expected, rtol=1e-5)


@pytest.mark.parametrize(("row", "column"), [(-1, 0), (4, 0), (0, 4)])
def test_a_damaged_tile_is_refused(row, column):
    square = np.zeros((4, 1), np.float32)
    with pytest.raises(IndexError, match="ingest the graph again"):
        add_tile(square, 0, np.array([row], "i4"), np.array([column], "u2"), square[:0, 0], square)
