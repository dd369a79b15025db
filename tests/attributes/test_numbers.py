import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.attributes.numbers import Scale, parse_numbers


def test_numbers_as_people_type_them():
    typed = {"20,500": 20_500, "$1,234.50": 1_234.5, "1.234,5 €": 1_234.5, "3,5": 3.5, "12%": 12}
    typed |= {"-7": -7, "1e3": 1_000, "20 500": 20_500, "007": 7}
    typed |= dict.fromkeys(["unknown", "nan", "inf", "2020-01-02", "1e999"], np.nan)
    found = parse_numbers(pa.chunked_array([list(typed)]))
    assert found == pytest.approx(list(typed.values()), nan_ok=True)


@given(st.lists(st.integers(-50, 50), min_size=3).filter(lambda own: len(set(own)) > 2))
def test_a_scale_puts_each_number_in_one_band_and_keeps_its_rank(sample):
    numbers = np.sort(sample).astype(float)
    scale = Scale(numbers)
    bands = scale.bands(numbers)
    assert (bands.sum(axis=1) == 1).all()
    assert bands.any(axis=0).all()
    assert ((bands @ scale.is_above) == (numbers[:, None] > scale.cuts)).all()
    assert scale.blend(numbers) @ scale.knots == pytest.approx(scale.ranks(numbers), abs=1e-5)
    assert (scale.numbers(scale.ranks(numbers)) == numbers).all()
