import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge.tables.features import Cells, ColumnFeatures

TIMES = pd.date_range("2021-03-01", periods=300, freq="29h")


def cells_of(texts, owners=None, subjects=None):
    owners = np.arange(len(texts)) if owners is None else np.array(owners)
    column = pa.chunked_array([list(texts)], pa.string())
    return Cells.of(owners.max() + 1, owners.astype(np.int32), column, subjects)


def sets_of(cells, form, features=None):
    """The sets of people who share a token of this form."""
    features = features or ColumnFeatures.of(cells)
    assert form in features.forms
    ((_, tokens),) = features.tokens(cells, [form])
    return {frozenset(np.flatnonzero(column)) for column in tokens.matrix.toarray().T}


@pytest.mark.parametrize(
    "texts",
    [
        (TIMES.asi8 // 10**9).astype(str),
        (TIMES.asi8 // 10**6).astype(str),
        TIMES.strftime("%Y-%m-%dT%H:%M:%S+05:30"),
        TIMES.strftime("%d.%m.%Y %H:%M"),
        TIMES.strftime("%m/%d/%Y %I:%M %p"),
    ],
)
def test_a_time_has_an_hour_a_weekday_and_a_month_however_it_is_written(texts):
    groups = (TIMES.hour == 7, TIMES.weekday == 6, TIMES.month == 4)
    assert {frozenset(np.flatnonzero(each)) for each in groups} <= sets_of(cells_of(texts), "clock")


@pytest.mark.parametrize("written", ["{}", "${:,.2f}", "user{}", "{} %"])
def test_numbers_are_in_order_however_they_are_written(written):
    numbers = np.arange(1, 129) ** 2
    cells = cells_of([written.format(number) for number in numbers])
    assert frozenset(range(64)) in sets_of(cells, "order")


@pytest.mark.parametrize(
    ("form", "alike"),
    [
        ("start", ["SW1A 2AA", "SW1P 3BU"]),
        ("end", ["ann@uni.edu", "bo@college.edu"]),
        ("words", ["chess|Yoga|tea", "myYoga7", "YOGA"]),
        ("words", ["tired\U0001f476", "so \U0001f476\U0001f476 happy"]),
        ("word pairs", ['{"ads": true, "x": 1}', '{"y": 2, "ads": true}']),
        ("letters", ["xxjessxx", "thejessie"]),
        ("places", ["70Q12", "81Q45"]),
        ("shape", ["Ann Lee", "Roberta Moss"]),
    ],
)
def test_texts_that_are_alike_in_a_form_share_a_token_that_no_other_has(form, alike):
    cells = cells_of([*alike, *(f"n{number}n{number}" for number in range(20))])
    assert frozenset(range(len(alike))) in sets_of(cells, form)


def test_a_persons_cells_have_a_spread_though_their_means_are_equal():
    spreads = np.arange(1, 41)
    cells = cells_of(np.append(100 - spreads, 100 + spreads).astype(str), [*range(40)] * 2)
    assert frozenset(range(20)) in sets_of(cells, "summary")


def test_a_subject_whose_cells_are_all_alike_gives_no_token():
    subjects = np.array([5, 5, 9, 9, 9, 9], np.int32)
    cells = cells_of(["a", "a", "a", "b", "a", "b"], subjects=subjects)
    assert sets_of(cells, "about") == {frozenset(), frozenset({2, 3, 4, 5})}


CELL = st.one_of(
    st.none(),
    st.text(max_size=8),
    st.floats().map(str),
    st.integers().map(str),
    st.dates().map(str),
)


@given(st.lists(st.tuples(st.integers(0, 9), CELL), min_size=1, max_size=40), st.randoms())
def test_any_cells_give_finite_features_that_do_not_depend_on_their_order(rows, random):
    def features_of(rows):
        owners, texts = zip(*rows, strict=True)
        cells = cells_of(texts, owners, np.array([len(text or "") for text in texts], np.int32))
        return dict(ColumnFeatures.of(cells).tokens(cells))

    first, second = features_of(rows), features_of(random.sample(rows, len(rows)))
    assert list(first) == list(second)
    for ours, theirs in zip(first.values(), second.values(), strict=True):
        assert np.isfinite(ours.matrix.data).all()
        assert ours.keys.tolist() == theirs.keys.tolist()
        np.testing.assert_allclose(ours.matrix.toarray(), theirs.matrix.toarray(), atol=1e-6)


def test_a_chunk_gets_the_tokens_that_it_has_in_the_whole():
    texts = [f"{number * 37 % 1000} km" for number in range(200)]
    features = ColumnFeatures.of(cells_of(texts))
    whole = dict(features.tokens(cells_of(texts)))
    for form, part in features.tokens(cells_of(texts[:1])):
        assert set(part.keys) == set(whole[form].keys[whole[form].matrix[[0]].indices]), form
