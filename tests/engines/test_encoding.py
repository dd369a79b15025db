import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

from leakgauge.engines.transport import decode, encode
from leakgauge.graph.chunks import Entries


@given(
    arrays.arrays(
        arrays.integer_dtypes() | arrays.boolean_dtypes(), arrays.array_shapes(min_side=0)
    )
)
def test_arrays_come_back_as_they_were(array):
    entries, turned = decode(b"".join(encode((Entries(range(3), array, array[::2]), array.T))))
    assert entries.span == range(3)
    for found, expected in [
        (entries.rows, array),
        (entries.columns, array[::2]),
        (turned, array.T),
    ]:
        np.testing.assert_array_equal(found, expected)


def test_a_slice_of_a_table_leaves_the_rest_behind():
    table = pa.table({"user": [f"user {number}" for number in range(10_000)]}).slice(5_000, 2)
    content = b"".join(encode(table))
    assert decode(content) == table
    assert len(content) < 2_000


def test_a_file_that_is_cut_short_or_names_other_code_is_refused():
    with pytest.raises(OSError, match="cut short"):
        decode(b"".join(encode(np.ones(100)))[:-100])
    with pytest.raises(pickle.UnpicklingError, match="pathlib"):
        decode(b"".join(encode(Path("a"))))
