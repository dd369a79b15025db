from bisect import bisect_right

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.engines.numbering import range_of

TEXTS = st.lists(
    st.builds(
        str.__add__, st.sampled_from(["", "user-00", "customer-"]), st.text("\0\1aé", max_size=3)
    )
)


@given(TEXTS, TEXTS)
def test_names_fall_in_the_range_that_a_plain_search_finds(firsts, names):
    firsts.sort()
    sliced = pa.chunked_array([["skipped", *names]], pa.string())[1:]
    found = range_of(pa.chunked_array([firsts], pa.string()), sliced)
    assert found.tolist() == [bisect_right(firsts, name) for name in names]
