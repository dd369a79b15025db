"""Which of a column's true values a released cell stands for.

A released cell is a *label*. It may be a value, a mark for a suppressed one, a label of a
hierarchy, a range, a set, or the start of a code. The values are put in order, and a label becomes
a few *runs* of their places. A number that nobody has lies between two places.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf, nextafter
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.arrays import Counts, Flags, Integers, Reals
from leakgauge.engines.tables import distinct_texts
from leakgauge.microdata.cells import MISSING, SUPPRESSED
from leakgauge.microdata.hierarchy_files import HierarchyFile
from leakgauge.tables.features import Cells, ColumnFeatures
from leakgauge.tables.frames import DURATION, duration_seconds
from leakgauge.tables.numbers import number_in, number_spelling
from leakgauge.tables.schema import MISSING_MARKS

Span = tuple[float, float]  # the lowest and the highest number or time that a text covers

NOWHERE = -1.0  # the place of a label that cannot be read
MARKS = (MISSING, SUPPRESSED)
# A mark that the original has too is taken as that value, unless it is this much commoner in the
# release.
MAX_EXTRA_MARKS = 1.1
MAX_RANGE_LENGTH = 120

_SUPPRESSED = rf"^(\*+|[?.]|-+|{'|'.join(map(re.escape, sorted(MISSING_MARKS)))}|<na>)?$"
_BRACKETS = re.compile(r"([\[(\]])(.+)([\])\[])")
_BETWEEN = re.compile(r" to under | to | - |\.\.|[-\N{EN DASH}\N{EM DASH}_~:]")
_FROM = re.compile(
    r"(?:>=|≥|at least |from )(.+)|(.+?)(?:\+| (?:and|or) (?:over|above|more|older))"
)
_UP_TO = re.compile(r"(?:<=|≤|at most |up to )(.+)|(.+?) (?:and|or) (?:under|below|less|younger)")
_ABOVE = re.compile(r"(?:>|over |above |more than )(.+)")
_BELOW = re.compile(r"(?:<|under |below |less than )(.+)")
_YEAR_FIRST = re.compile(r"\d{4}(-(\d\d|q[1-4]|h[12])(-\d\d([t ][\d:.]+)?)?)?")
_HALVES = {"h1": ("01", "06"), "h2": ("07", "12")}


@dataclass(frozen=True, eq=False)
class Labels:
    """The runs of label i are those from `starts[i]` up to `starts[i + 1]`, in rising order."""

    starts: Counts
    lows: Reals
    highs: Reals  # both ends are in the run
    is_exact: Flags  # it is written as one value, whether or not anyone has it
    is_read: Flags

    def bounds(self) -> tuple[Reals, Reals]:
        """Each label's lowest and highest place."""
        return self.lows[self.starts[:-1]], self.highs[self.starts[1:] - 1]

    def sums(self, amounts: Reals) -> Reals:
        """For each label, the sum of the rows of `amounts` at its places."""
        so_far = np.concatenate([np.zeros_like(amounts[:1]), amounts.cumsum(axis=0)])
        first, last = np.ceil(self.lows).astype(int), np.floor(self.highs).astype(int)
        by_run = so_far[(last + 1).clip(0)] - so_far[first.clip(0)]
        return np.asarray(np.add.reduceat(by_run, self.starts[:-1]))

    def rounded(self, values: int) -> Labels:
        """With each number that nobody has moved to the nearest of so many values."""
        is_moved = np.repeat(self.is_exact & self.is_read, np.diff(self.starts))
        lows, highs = (
            np.where(is_moved, np.rint(ends).clip(0, values - 1), ends)
            for ends in (self.lows, self.highs)
        )
        return replace(self, lows=lows, highs=highs)


@dataclass(frozen=True, eq=False)
class Values:
    """One column's values among the scored people: numbers or times in order, and then texts."""

    texts: pa.Array
    numbers: Reals  # of the first so many texts
    rows: Counts  # that have each value
    kind: Literal["text", "number", "time", "duration"]
    features: ColumnFeatures
    under: Mapping[str, Sequence[str]] = field(default_factory=dict)  # each label of a hierarchy
    own_marks: Sequence[str] = MARKS  # those that stand for themselves in the release
    by_middles: bool = False  # a range is read as the number in its middle
    is_literal: bool = False  # every label does, as when a table is its own release

    @classmethod
    def of(
        cls,
        cells: pa.ChunkedArray,
        hierarchy: HierarchyFile | None = None,
        decimal: str | None = None,
    ) -> Values:
        texts, codes = distinct_texts(cells)
        sample = Cells(len(codes), np.arange(len(codes), dtype=np.int32), texts, codes)
        features = ColumnFeatures.of(sample, decimal, only=("whole",))
        values = cls(texts, np.zeros(0), np.bincount(codes), _kind_of(texts, features), features)
        numbers = values.numbers_of(texts)
        keys = pa.table({"number": pa.array(numbers, from_pandas=True), "fold": _folded(texts)})
        keys = keys.append_column("text", texts)
        order = pc.sort_indices(
            keys, [(name, "ascending") for name in keys.column_names]
        ).to_numpy()
        under: dict[str, list[str]] = {}
        for value, *labels in hierarchy.rows if hierarchy else ():
            for label in dict.fromkeys(labels):
                under.setdefault(label, []).extend({value, number_spelling(value, decimal)})
        in_order = np.sort(numbers[~np.isnan(numbers)])
        return cls(texts.take(order), in_order, values.rows[order], values.kind, features, under)

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def is_ordered(self) -> bool:
        return len(self.numbers) > 2

    def places(self, cells: pa.ChunkedArray) -> Integers:
        """Of cells that are all among the values."""
        return np.asarray(pc.index_in(cells, self.texts))

    def ranks(self, places: Reals) -> Reals:
        """Places as shares of the rows, from 0 to 1. Equal places get equal ranks."""
        middles = (self.rows.cumsum() - self.rows / 2) / self.rows.sum()
        return np.asarray(np.interp(places, np.arange(-1, len(self) + 1), [-1e-9, *middles, 1]))

    def band_names(self, bands: Integers) -> list[str]:
        """`bands` has the band of each of the first so many values, in rising order."""
        ends = (np.flatnonzero(bands == band)[[0, -1]] for band in range(bands.max() + 1))
        return [f"from {self.texts[first]} to {self.texts[last]}" for first, last in ends]

    def bounds_of(self, cells: pa.ChunkedArray) -> tuple[Reals, Reals]:
        """The lowest and the highest place that each cell stands for."""
        labels, codes = distinct_texts(cells)
        lows, highs = self.read(labels).bounds()
        return lows[codes], highs[codes]

    def are_exact(self, cells: pa.ChunkedArray) -> bool:
        return bool(self.read(distinct_texts(cells)[0]).is_exact.all())

    def as_released_in(self, cells: pa.ChunkedArray) -> Values:
        """For reading a release, of which these are some cells."""

        def is_own(mark: str) -> bool:
            ours = self.rows[np.asarray(pc.equal(self.texts, mark))].sum() / self.rows.sum()
            return bool(np.mean(np.asarray(pc.equal(cells, mark))) <= MAX_EXTRA_MARKS * ours > 0)

        return replace(self, own_marks=[mark for mark in MARKS if is_own(mark)])

    def numbers_of(self, texts: pa.Array) -> Reals:
        """The number or time of each text that is one value, or else NaN."""
        numbers = np.full(len(texts), np.nan)
        if self.kind != "duration" and self.features.is_ordered and len(texts):
            numbers = np.array(self.features.numbers(texts))
        if self.kind in ("time", "duration"):
            for at in np.flatnonzero(np.isnan(numbers)):
                numbers[at] = (self._span_of_end(texts[at].as_py().lower()) or [np.nan])[0]
        return numbers

    def read(self, labels: pa.Array) -> Labels:
        """Read some distinct labels. Most are read all at once, and only the rest one by one."""
        places = np.array(pc.index_in(labels, self.texts).fill_null(NOWHERE), float)
        is_exact, is_read = np.ones(len(labels), bool), places != NOWHERE
        runs: dict[int, list[Span]] = {}
        if not self.is_literal:
            is_mark = np.asarray(pc.match_substring_regex(labels, _SUPPRESSED, ignore_case=True))
            is_usual_mark = np.asarray(pc.is_in(labels, pa.array(MARKS)))
            is_own = np.asarray(pc.is_in(labels, pa.array(self.own_marks, pa.string())))
            is_wild = np.where(is_usual_mark, ~is_own, is_mark & ~is_read)
            is_listed = np.asarray(pc.is_in(labels, pa.array(self.under, pa.string()))) & ~is_own
            new = np.flatnonzero(~is_read & ~is_wild & ~is_listed)
            places[new], is_read[new] = self._places_of_new(labels.take(new))
            rest = new[~is_read[new]]
            rest = rest[self._may_be_read(labels.take(rest))]
            for at in [*np.flatnonzero(is_wild | is_listed), *rest]:
                text = labels[at].as_py()
                if found := [(0.0, len(self) - 1.0)] if is_wild[at] else self._runs_of(text):
                    runs[at], is_read[at] = found, True
                    is_exact[at] = found == [(places[at],) * 2] and not is_wild[at]
        counts = np.ones(len(labels), np.int64)
        counts[list(runs)] = [len(found) for found in runs.values()]
        starts, ends = np.append(0, counts.cumsum()), np.repeat([places, places], counts, axis=1)
        for at, found in runs.items():
            ends[:, starts[at] : starts[at + 1]] = np.transpose(found)
        return Labels(starts, ends[0], ends[1], is_exact, is_read)

    def _places_of_new(self, labels: pa.Array) -> tuple[Reals, Flags]:
        """For values in another spelling, such as `flu` for `Flu`, and for numbers."""
        places = np.array(
            pc.index_in(_folded(labels), _folded(self.texts)).fill_null(NOWHERE), float
        )
        if self.kind != "text" and len(self.numbers):
            numbers = self.numbers_of(labels)
            if self.kind == "time":  # a month or a year stands for all its days
                numbers[np.asarray(pc.utf8_length(labels)) < len("2024-1-1")] = np.nan
            is_number = ~np.isnan(numbers) & (places == NOWHERE)
            last = len(self.numbers) - 1
            between = np.interp(numbers, self.numbers, np.arange(last + 1), -0.5, last + 0.5)
            places[is_number] = between[is_number]
        return places, places != NOWHERE

    def _may_be_read(self, labels: pa.Array) -> Flags:
        """A quick test, since a large table has many texts that no scored person has."""
        if self.kind != "text":
            return np.ones(len(labels), bool)
        spellings, starts = self._by_spelling[0], np.asarray(_folded(labels), object)
        is_start = np.searchsorted(spellings, starts) < np.searchsorted(
            spellings, starts + "\uffff"
        )
        return np.asarray(is_start | np.asarray(pc.match_substring_regex(labels, r"[*,;|_/'+]")))

    @cached_property
    def _by_spelling(self) -> tuple[np.ndarray, Integers]:
        """The values without their case in alphabetical order, and the place of each."""
        folded = np.asarray(_folded(self.texts), object)
        return np.sort(folded), np.argsort(folded, kind="stable")

    def _starting_with(self, start: str, is_whole: bool = False) -> list[int]:
        spellings, places = self._by_spelling
        start = _folded(pa.array([start]))[0].as_py()
        first, end = np.searchsorted(spellings, [start, start + ("\x01" if is_whole else "\uffff")])
        return list(places[first:end].tolist())

    def _runs_of(self, label: str) -> list[Span]:
        if label in self.under:
            members = pa.array([*self.under[label], label])
            places = pc.index_in(members, self.texts).drop_null().to_pylist()
            return _as_runs(places) or [(NOWHERE, NOWHERE)]
        label = label.removeprefix("'")  # which keeps a spreadsheet from seeing a formula
        if places := self._starting_with(label, is_whole=True):
            return _as_runs(places)
        if self.kind != "text" and (span := self._span_of(" ".join(label.lower().split()))):
            if self.by_middles and np.isfinite(middle := sum(span) / 2):
                return [(float(np.interp(middle, self.numbers, range(len(self.numbers)))),) * 2]
            first = float(np.searchsorted(self.numbers, span[0]))
            last = float(np.searchsorted(self.numbers, span[1], side="right") - 1)
            return [(first, last) if first <= last else (first - 0.5, first - 0.5)]
        for separator in ",;|_/+":
            members = [part.strip() for part in label.strip("{}[]()").split(separator)]
            found = [self._starting_with(member, is_whole=True) for member in members if member]
            if len(found) > 1 and sum(map(bool, found)) > len(found) / 2:
                return _as_runs([place for places in found for place in places])
        start = re.sub(r"[* ]+$" if self.kind == "text" else r"[*x#]+$", "", label)
        is_start = start and (self.kind == "text" or start != label)
        return _as_runs(self._starting_with(start)) if is_start else []

    def _span_of(self, label: str) -> Span | None:
        """A range in any of the usual forms: `30-39`, `[30, 40[`, `(29,39]`, `>=80` or `65+`."""
        if len(label) > MAX_RANGE_LENGTH:
            return None
        for low, high, has_low, has_high in _readings(label):
            ends = [self._span_of_end(end.strip()) for end in (low, high)]
            if ends[0] and ends[1] and ends[0][0] <= ends[1][1]:
                return (
                    ends[0][0] if has_low else nextafter(ends[0][1], inf),
                    ends[1][1] if has_high else nextafter(ends[1][0], -inf),
                )
        return self._span_of_end(label)

    def _span_of_end(self, text: str) -> Span | None:
        """A number is one point. A year, a month or a day lasts until its end."""
        if re.fullmatch(r"[+-]?inf(inity)?", text):
            return float(text), float(text)
        if self.kind == "duration":
            return (duration_seconds(text),) * 2 if re.fullmatch(DURATION, text) else None
        if self.kind == "time" and _YEAR_FIRST.fullmatch(text):
            return _period(text)
        if self.kind == "number" and (plain := number_in(text, self.features.decimal)) is not None:
            return float(plain), float(plain)
        if self.features.is_ordered and re.fullmatch(r"\W*\d[\d\W]*", text):
            number = float(self.features.numbers(pa.array([text]))[0])
            return None if np.isnan(number) else (number, number)
        return None


def _kind_of(
    texts: pa.Array, features: ColumnFeatures
) -> Literal["text", "number", "time", "duration"]:
    def mostly(pattern: str) -> bool:
        fits = pc.match_substring_regex(texts, f"^({pattern})$", ignore_case=True)
        return bool(np.mean(np.asarray(fits)) >= 0.5)

    if mostly(DURATION):
        return "duration"
    if features.decimal:
        return "number"
    return "time" if features.time_format or mostly(_YEAR_FIRST.pattern) else "text"


def _folded(texts: pa.Array) -> pa.Array:
    plain = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))
    return pc.replace_substring_regex(plain, r"\s+", " ")


def _as_runs(places: Sequence[int]) -> list[Span]:
    ordered = np.unique(places).astype(float)
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    return [(run[0], run[-1]) for run in runs if len(run)]


def _readings(label: str) -> Iterator[tuple[str, str, bool, bool]]:
    """The ways to read a label as a range: its two ends, and whether each belongs to it."""
    if brackets := _BRACKETS.fullmatch(label):
        opening, inside, closing = brackets.groups()
        for separator in (", ", ";", ",", "-"):
            for cut in re.finditer(separator, inside):
                yield inside[: cut.start()], inside[cut.end() :], opening == "[", closing == "]"
    for pattern, has_end in [(_FROM, True), (_ABOVE, False)]:
        if found := pattern.fullmatch(label):
            yield found[found.lastindex or 0], "inf", has_end, True
    for pattern, has_end in [(_UP_TO, True), (_BELOW, False)]:
        if found := pattern.fullmatch(label):
            yield "-inf", found[found.lastindex or 0], True, has_end
    for cut in sorted(_BETWEEN.finditer(label), key=lambda cut: -len(cut[0])):
        yield label[: cut.start()], label[cut.end() :], True, "under" not in cut[0]


def _period(text: str) -> Span | None:
    """The first and the last second of a year, half, quarter, month or day."""
    year, _, part = text.partition("-")
    ends = [f"{year}-{month}" for month in _HALVES[part]] if part in _HALVES else [text] * 2
    try:
        with warnings.catch_warnings(action="ignore"):
            first, last = (pd.Period(end.upper()) for end in ends)
        return float(first.asfreq("s", "start").ordinal), last.asfreq("s", "end").ordinal + 0.999999
    except ValueError:
        return None
