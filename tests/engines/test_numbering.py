import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.engines import numbering
from leakgauge.engines.engine import numbers
from leakgauge.engines.task import TaskEngine


@given(
    st.lists(
        st.lists(st.text("a01é東😀", max_size=3), min_size=1, max_size=30), min_size=1, max_size=4
    )
)
def test_ids_are_places_in_sorted_order_however_the_names_are_shared_out(batches):
    engine, tables = TaskEngine(None), [pa.table({"user": names}) for names in batches]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numbering, "RANGE_NAMES", 4)
        patch.setattr(numbering, "WINDOW_NAMES", 7)
        patch.setattr(numbering, "SAMPLE_EVERY", 2)
        coded = engine.map(
            lambda at: numbering.code_names("", tables[at], {"user": ["user"]}),
            numbers(len(tables)),
        )
        numbered = numbering.number_names(engine, coded, "user")
    ids = engine.ask(
        lambda batch, replies: numbering.ids_of(replies)[batch.table["user"].to_numpy()].tolist(),
        coded,
        numbered.replies,
    )
    ordered = sorted({name for names in batches for name in names}, key=str.encode)
    assert numbered.count == len(ordered)
    assert ids == [list(map(ordered.index, names)) for names in batches]
