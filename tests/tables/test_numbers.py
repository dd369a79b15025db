import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leakgauge.tables import numbers

MARKS = (None, "point", "comma")
PIECES = [*"0012599..,,+-eE \n", "000", "234", "e99", "e-400", "e999", "9" * 60, "inf", "٣", "d"]
texts = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)

KNOWN = [  # a text, and its number without a known mark, with a point and with a comma
    ("-3", -3, -3, -3),
    ("+007", 7, 7, 7),
    ("2.5", 2.5, 2.5, 2.5),
    (",5", 0.5, 0.5, 0.5),
    ("1.5E-3", 0.0015, 0.0015, 0.0015),
    ("0,123", 0.123, 0.123, 0.123),
    ("1,234", None, 1234, 1.234),
    ("1.234", 1.234, 1.234, 1234),
    ("1,234,567.5", None, 1234567.5, None),
    ("-1.234,5", None, None, -1234.5),
    *((text, None, None, None) for text in ("", ".", "1,23,4", "inf", "NaN", "1e100", "1\n", "1d")),
]


def read(text, decimal):
    number = numbers.number_in(text, decimal)
    return None if number is None else float(number)


@pytest.mark.parametrize("case", KNOWN, ids=lambda case: repr(case[0]))
def test_the_grammar(case):
    text, *expected = case
    assert [read(text, decimal) for decimal in MARKS] == expected


@given(st.lists(texts, max_size=30), st.sampled_from(MARKS))
def test_arrow_reads_what_python_reads(cells, decimal):
    cells = [*cells, *(case[0] for case in KNOWN)]
    expected = np.array([*(read(cell, decimal) for cell in cells), None], float)
    found = numbers.numbers_in(pa.chunked_array([cells, [None]], pa.string()), decimal)
    np.testing.assert_array_equal(found, expected)


@settings(max_examples=4)
@given(st.lists(texts, min_size=200, max_size=200))
def test_spark_reads_what_python_reads(spark, cells):
    cells = [*cells, *(case[0] for case in KNOWN)]
    frame = spark.createDataFrame([(cell,) for cell in cells], "text string")
    found = frame.select(*(numbers.number_column(frame.text, decimal) for decimal in MARKS))
    expected = [tuple(read(cell, decimal) for decimal in MARKS) for cell in cells]
    assert list(map(tuple, found.collect())) == expected


@given(texts, st.sampled_from(MARKS))
def test_the_one_spelling_keeps_the_number(text, decimal):
    spelling = numbers.number_spelling(text, decimal)
    if spelling != text:
        assert float(spelling) == read(text, decimal)


@pytest.mark.parametrize(
    ("cells", "decimal", "as_values", "as_ids"),
    [
        ("1 2.0 30", None, True, True),
        ("1.1 1.10 3e0", None, True, False),
        ("7 007", None, False, False),
        ("7 seven", None, False, False),
        ("800 1.000", None, False, False),
        ("2.5 1.000", None, True, False),
        ("800 1,000", None, False, False),
        ("800 1.000", "comma", True, False),
        ("", None, False, False),
    ],
)
def test_whether_a_column_holds_numbers(cells, decimal, as_values, as_ids):
    forms = numbers.forms_of(pa.array(cells.split(), pa.string()), decimal)
    assert (numbers.are_numbers(forms), numbers.are_numbers(forms, True)) == (as_values, as_ids)


def test_numbers_as_people_type_them():
    bare = numbers.without_units(pa.chunked_array([["1.234,5 €", "12%", "(3,25)", "1 000", "n/a"]]))
    found = numbers.numbers_in(bare, numbers.likely_decimal(bare))
    np.testing.assert_array_equal(found, [1234.5, 12, -3.25, 1000, np.nan])
