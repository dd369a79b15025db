import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from leakgauge.engines.hashing import hash_of, seeded_draws

IDS = np.arange(50_000, dtype=np.int32)
COLUMNS = [IDS, IDS.astype(np.float32) / 4, pa.array([f"Zoë {number}" for number in IDS])]


@pytest.mark.parametrize("column", COLUMNS, ids=["ids", "floats", "texts"])
def test_draws_are_uniform_and_unrelated_between_seeds_uses_and_neighbours(column):
    draws = seeded_draws(0, "edges", column)
    assert 0 <= draws.min() < draws.max() < 1
    assert stats.kstest(draws, "uniform").pvalue > 0.001
    others = [seeded_draws(1, "edges", column), seeded_draws(0, "likes", column), np.roll(draws, 1)]
    assert np.abs(np.corrcoef([draws, *others])[0, 1:]).max() < 0.02


@pytest.mark.parametrize("column", COLUMNS, ids=["ids", "floats", "texts"])
def test_a_draw_depends_on_its_own_row_alone(column):
    picked = np.array([49_999, 7, 7, 300])
    assert (seeded_draws(-5, column.take(picked)) == seeded_draws(-5, column)[picked]).all()
    assert len(seeded_draws(-5, column[:0])) == 0


def test_a_hash_goes_by_the_cells_and_not_by_how_they_are_stored():
    assert (hash_of(np.int32(3), IDS) == hash_of(3, IDS.astype(np.int64))).all()
    texts = pa.chunked_array([["a"], ["", "a\0"]], pa.large_string())
    assert (hash_of(texts) == hash_of(pa.array(["a", "", "a\0"]))).all()
    assert len(set(hash_of(texts))) == 3


def test_pairs_do_not_collide():
    first, second = np.divmod(np.arange(250_000), 500)
    assert len(np.unique(hash_of(0, first, second))) == 250_000
