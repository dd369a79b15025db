import numpy as np
import pytest

from leakgauge.engines.task import TaskEngine
from leakgauge.graph.chunks import Chunking, Entries
from leakgauge.graph.spectral import spectral_radius
from networks import town


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        pytest.param((np.arange(100_000), np.full(100_000, 100_000)), 100_000**0.5, id="star"),
        pytest.param((np.arange(49_999), np.arange(1, 50_000)), 2.0, id="path"),
        pytest.param((np.arange(100), np.roll(np.arange(100), 1)), 2.0, id="ring"),
    ],
)
def test_bipartite_graphs(workspace, ends, expected):
    rows, columns = np.concatenate(ends), np.concatenate(ends[::-1])
    engine, chunking = TaskEngine(workspace), Chunking.of(int(rows.max()) + 1, len(rows))

    def entries(chunk):
        inside = rows // chunking.chunk_rows == chunk
        return Entries.of(chunking.span(chunk), rows[inside], columns[inside])

    radius = spectral_radius(engine, engine.map(entries, chunking.chunks), chunking)
    assert radius == pytest.approx(expected, rel=2e-3)


def test_the_stored_radius_is_the_largest_eigenvalue(town_store):
    expected = np.linalg.eigvalsh(town().adjacency())[-1]
    assert town_store.shape.spectral_radius == pytest.approx(expected, rel=1e-4)
