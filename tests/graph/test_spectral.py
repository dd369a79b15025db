import numpy as np
import pytest
from pyspark.sql import functions as F

from leakgauge.graph.spectral import spectral_radius
from leakgauge.graph.tiles import build_tiles
from networks import town


@pytest.mark.parametrize(
    ("edges", "other_end", "users", "expected"),
    [
        pytest.param(1_200_000, "1200000", 1_200_001, 1_200_000**0.5, id="star of several tiles"),
        pytest.param(49_999, "id + 1", 50_000, 2.0, id="path"),
        pytest.param(100, "(id + 1) % 100", 100, 2.0, id="ring"),
    ],
)
def test_bipartite_graphs(spark, workspace, edges, other_end, users, expected):
    pairs = spark.range(edges).select(F.col("id").alias("row"), F.expr(other_end).alias("column"))
    entries = pairs.union(pairs.select("column", "row"))
    build_tiles(entries, 2 * edges, (users, users), 16_384, workspace / "tiles")
    radius = spectral_radius(workspace / "tiles", users, 2 * edges, 16_384, workspace)
    assert radius == pytest.approx(expected, rel=2e-3)


def test_the_stored_radius_is_the_largest_eigenvalue(town_store):
    expected = np.linalg.eigvalsh(town().adjacency())[-1]
    assert town_store.shape.spectral_radius == pytest.approx(expected, rel=1e-4)
