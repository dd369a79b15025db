import pytest

from benchmarks.propagation import PEERS
from running import run_here, summary_of


@pytest.mark.slow
def test_every_peer_reaches_the_tiled_engines_state(spark, town_store, tmp_path):
    options = [
        "--graph",
        town_store.location,
        "--values",
        3,
        "--steps",
        1,
        "--out",
        tmp_path / "out",
    ]
    assert run_here(spark, "benchmark", "propagation", *options) == 0
    results = summary_of(tmp_path / "out")["results"]
    assert list(results) == ["tiled", *PEERS]
    assert all(results[peer]["largest_difference"] < 1e-6 for peer in PEERS)
