import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge import InputError
from leakgauge.graph.dense import Dense
from leakgauge.graph.grid import CHUNK_ROWS, Capacity, Grid, plan_grid


@given(
    st.integers(1, 10**8),
    st.integers(1, 60),
    st.integers(0, 40),
    st.integers(1, 64),
    st.integers(26, 33),
)
def test_cells_cover_the_matrix_and_fit_in_a_task(users, values, degree, slots, log_bytes):
    grid = plan_grid(users, values, users * degree, CHUNK_ROWS, Capacity(slots, 2**log_bytes))
    blocks = [grid.block_range(block) for block in range(grid.blocks)]
    widths = [grid.slice_width(index) for index in range(grid.slices)]
    assert [block.start for block in blocks] + [users] == [0] + [block.stop for block in blocks]
    assert min(map(len, blocks)) > 0
    assert min(widths) > 0
    assert sum(widths) == values
    assert 2 * 4 * max(map(len, blocks)) * max(widths) <= 2**log_bytes


def test_a_large_product_uses_every_core_and_a_small_one_a_single_task():
    large = plan_grid(5_000_000, 50, 60_000_000, CHUNK_ROWS, Capacity(8, 2**33))
    small = plan_grid(5_000, 5, 50_000, CHUNK_ROWS, Capacity(8, 2**33))
    assert large.blocks * large.slices >= 7
    assert small.blocks * small.slices == 1


def test_too_little_memory_is_named():
    with pytest.raises(InputError, match="taskMemory"):
        plan_grid(10**6, 50, 10**7, CHUNK_ROWS, Capacity(2, 1000))


@given(st.integers(1, 40), st.integers(0, 200), st.integers(0, 200))
def test_an_ending_is_the_fewest_slices_that_hold_the_last_columns(slices, more, left_out):
    grid = Grid(rows=1, width=slices + more, slices=slices)
    first_wanted = left_out % grid.width
    first = grid.slice_columns(Dense(None, grid).ending(grid.width - first_wanted).first_slice)
    assert first.start <= first_wanted < first.stop
