import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.attributes.values import Scale, scale_of


@pytest.mark.parametrize(
    "typed",
    [
        ["-300", "3.5", "1200", "1234567.25"],
        ["($300)", "$3.50", "$1,200", "$1,234,567.25"],
        ["300-", "3,5 €", "1.200 €", "1.234.567,25 €"],
        ["\u2212300", "3,5%", "1 200", "1 234 567,25"],
        ["-3e2", "03.5", "1'200", "1'234'567.25"],
    ],
)
def test_numbers_as_people_type_them(typed):
    scale = scale_of(pa.chunked_array([[*typed, "unknown", "inf", "2020-01-02", "1e999"]]))
    assert list(scale.sample) == [-300, 3.5, 1_200, 1_234_567.25]


def test_where_nothing_tells_a_comma_before_three_digits_groups():
    typed = {"20,500": 20_500, "3,5": 3.5, "12%": 12, "007": 7, "nan": np.nan}
    found = Scale(np.zeros(1)).read(pa.chunked_array([list(typed)]))
    assert found == pytest.approx(list(typed.values()), nan_ok=True)


def test_mostly_text_is_no_number():
    assert scale_of(pa.chunked_array([["1", "2", "3", "a", "b", "c", "d"]])) is None


@given(st.lists(st.integers(-50, 50), min_size=3).filter(lambda sample: len(set(sample)) > 2))
def test_a_scale_puts_each_number_in_one_band_and_keeps_its_rank(sample):
    numbers = np.sort(sample).astype(float)
    scale = Scale(numbers)
    bands = scale.bands(numbers)
    assert (bands.sum(axis=1) == 1).all()
    assert bands.any(axis=0).all()
    assert ((bands @ scale.is_above) == (numbers[:, None] > scale.cuts)).all()
    assert scale.blend(numbers) @ scale.knots == pytest.approx(scale.ranks(numbers), abs=1e-5)
    assert (scale.numbers(scale.ranks(numbers)) == numbers).all()
