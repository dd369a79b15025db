"""Reading released cells, and finding the classes that fit, against plain loops."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leakgauge.microdata.anonymize.hierarchies import range_paths
from leakgauge.microdata.hierarchy_files import parse_hierarchy
from leakgauge.microdata.release.labels import Values
from leakgauge.microdata.release.search import boxes_of, search

AGES = [str(age) for age in range(-3, 100)]
DAYS = ["1999-12-31", "2000-01-01", "2000-03-31 23:00:00", "2000-04-01", "2001-01-01"]
TOWNS = ["Bern", "Lima", "Limoges", "Oslo", "=Rio"]


def values_of(texts, hierarchy=None):
    return Values.of(pa.chunked_array([texts]), hierarchy)


def covered(values, label):
    read = values.read(pa.array([label]))
    is_in = read.sums(np.eye(len(values)))[0] > 0
    return set(values.texts.filter(is_in).to_pylist()) if read.is_read[0] else None


@pytest.mark.parametrize(
    ("labels", "first", "last"),
    [
        (["30 to 39", "30-39", "30 - 39", "30\N{EN DASH}39", "30..39", "30 to under 40"], 30, 39),
        (["[30, 40[", "[30,40)", "(29,39]", "]29, 39]", "[30;39]", "[3e+01,4e+01)"], 30, 39),
        ([">=80", "≥ 80", "80+", ">79", "over 79", "80 and over", "(79, Inf]"], 80, 99),
        (["<0", "<=-1", "under 0", "-3--1", "'-3 to -1", "(-Inf,-1]"], -3, -1),
        (["7", "7.0", "007"], 7, 7),
        (["*", "**", "", "NA"], -3, 99),
    ],
)
def test_the_ranges_of_every_tool_cover_the_same_numbers(labels, first, last):
    values = values_of(AGES).as_released_in(pa.chunked_array([labels]))
    for label in labels:
        assert covered(values, label) == set(map(str, range(first, last + 1))), label


@pytest.mark.parametrize(
    ("texts", "label", "expected"),
    [
        (DAYS, "2000-01-01 to 2000-03-31", DAYS[1:3]),
        (DAYS, "2000", DAYS[1:4]),
        (DAYS, "2000-Q2", DAYS[3:4]),
        (DAYS, "1990-1999", DAYS[:1]),
        (["12345", "12399", "12400"], "123**", ["12345", "12399"]),
        (TOWNS, "Lim*", ["Lima", "Limoges"]),
        (TOWNS, "{Bern, Oslo}", ["Bern", "Oslo"]),
        (TOWNS, "Bern_Oslo", ["Bern", "Oslo"]),
        (TOWNS, "LIMA", ["Lima"]),
        (TOWNS, "'=Rio", ["=Rio"]),
        (TOWNS, "Europe", None),
        (AGES, "7.5", []),
    ],
)
def test_dates_masks_and_sets_are_read_and_an_unknown_word_is_not(texts, label, expected):
    assert covered(values_of(texts), label) == (None if expected is None else set(expected))


def test_a_hierarchy_wins_over_what_its_label_seems_to_say():
    lines = ["1;0-4", "5;0-4", "6;5-9", "Other;Other", "Rare;Other"]
    values = values_of(["1", "5", "6", "Other", "Rare"], parse_hierarchy("h", lines))
    assert [covered(values, label) for label in ("0-4", "Other")] == [{"1", "5"}, {"Other", "Rare"}]


def test_an_empty_cell_is_a_value_unless_the_release_has_more_of_them():
    values = values_of(["", "a", "b", "b"])
    assert covered(values.as_released_in(pa.chunked_array([["", "a", "b", "b"]])), "") == {""}
    assert len(covered(values.as_released_in(pa.chunked_array([["", "", "b", "b"]])), "")) == 3


@settings(max_examples=40)
@given(
    st.lists(st.decimals(-1e6, 1e6, places=2).map(str), min_size=3, max_size=30, unique=True)
    | st.lists(
        st.dates().filter(lambda day: day.year > 999).map(str), min_size=3, max_size=9, unique=True
    )
    | st.lists(st.integers(0, 999).map("{}:30:00".format), min_size=3, max_size=9, unique=True)
)
def test_every_range_that_anonymize_writes_is_read_back(texts):
    paths, values = range_paths("key", texts), values_of(texts)
    for level in paths.columns[1:-1]:
        for label, members in paths.groupby(level)[0]:
            assert covered(values, label) == set(members), label


@pytest.mark.parametrize("seed", range(4))
def test_the_search_finds_what_comparing_every_pair_finds(seed):
    random = np.random.default_rng(seed)
    columns = [values_of(AGES), values_of(TOWNS)]
    texts = [[*AGES[::7], "0-29", "20-49", "7.5", "*"], [*TOWNS[:3], "{Bern, Oslo}", "Rome"]]
    labels = [own.read(pa.array(each)) for own, each in zip(columns, texts, strict=True)]
    codes = [random.integers(len(each), size=9 * 3**seed) for each in texts]
    places = [random.integers(len(own), size=50) for own in columns]
    points = np.column_stack([own.ranks(at * 1.0) for own, at in zip(columns, places, strict=True)])
    boxes = boxes_of(columns, labels, codes)

    distances = np.zeros((50, len(codes[0])))
    for own, read, code, ranks in zip(columns, labels, codes, points.T, strict=True):
        gaps = np.maximum(
            own.ranks(read.lows) - ranks[:, None], ranks[:, None] - own.ranks(read.highs)
        )
        gaps = np.minimum.reduceat(gaps.clip(0), read.starts[:-1], axis=1)[:, code]
        distances += np.sqrt(gaps) if own.is_ordered else gaps > 0
    vague = distances + boxes.vagueness[np.argsort(boxes.order)]
    for is_nearest, wanted in [
        (False, distances == 0),
        (True, np.isclose(vague.T, vague.min(1)).T),
    ]:
        ends, found, _ = search(points, boxes, is_nearest)
        assert [sorted(own) for own in np.split(found, ends[1:-1])] == [
            list(np.flatnonzero(own)) for own in wanted
        ]
