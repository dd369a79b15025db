"""Turning any column into features, whatever its cells hold.

A cell is at once a category and whatever else its text allows. Each way of looking at it is a
*form*, which gives the cell some *tokens*: facts that it can share with other cells, such as
"starts with SW1" or "is at 7 in the evening". A token is known by a hash, so chunks of a table need
no common vocabulary. No rule here says which form matters. That is for an attack to find out.

| form | its tokens |
| --- | --- |
| whole | the text itself |
| shape | its length, and its pattern of capitals, small letters and digits |
| words, word pairs | also the tags in a list, and the parts of an address or of camelCase |
| letters | single characters, and runs of three |
| start, end | leading and trailing parts, such as a postcode's district or a domain |
| places | one or two characters at a fixed place, as in a code that has a digit for the sex |
| spelling, order | bands of its rank: in the alphabet, or as a number or a time |
| nearness | narrow stretches of numbers, which neighbours share |
| remainders | of a whole number under small divisors, and the part after the decimal mark |
| clock | a time's hour, weekday, month and so on |
| summary | bands of the count, mean, spread, ends and gaps of all of one person's cells |
| about | a `group` of cells together with what the cell is about, such as "late, on this item" |
"""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format
from pyarrow import compute as pc

from leakgauge.arrays import Flags, Floats, Ids, Integers, Reals
from leakgauge.engines.hashing import hash_of
from leakgauge.engines.numbering import range_of
from leakgauge.engines.tables import distinct_texts, text_hashes
from leakgauge.tables.numbers import LIMIT, likely_decimal, numbers_in, without_units

TOKENS = 2**31  # their hashes are below this

FEW_TEXTS = 12  # among so few, parts of a text tell nothing that the whole does not
TRIED_TEXTS = 200  # from which it is told what a column holds
MIN_READABLE = 0.5  # the share of those that must be numbers or times; others may say "unknown"
MARKS = 1_024  # sampled cells, among which others are ranked
BANDS = (2, 4, 8, 16, 32)
STRETCHES = (2, 8, 32, 128, 512, 2_048)  # in usual gaps between neighbouring numbers
DIVISORS = (2, 3, 5, 7, 9, 11, 12, 13, 16)
PART_LENGTHS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24)
MAX_CHARACTERS = 48  # that are looked at one by one; words are read to the end
MAX_GROUPS = 8
EPOCH_SECONDS = (1e8, 4e9)  # a number in this range, or 1,000 times it and so on, may be a time

_TIME_ZONE = r"(:\d\d(?:\.\d+)?) ?(Z|UTC|GMT|[+-]\d\d:?(\d\d)?)$"

# A name that sets these tokens apart from all others, and a text or a number for each of the texts.
# Where a text has no such token, it is null or NaN.
Part = tuple[str, Any]
# Some texts' positions, and a hash of a token of each.
Hashed = tuple[Integers, NDArray[np.uint64]]


@dataclass(frozen=True, eq=False)
class Cells:
    """Some people's cells in one column. A person may have none, or many."""

    people: int
    owners: Ids  # of each cell, from 0
    texts: pa.Array  # each distinct text once
    codes: Ids  # the position of each cell's text
    subjects: Ids | None = None  # what each cell is about, such as an item

    @classmethod
    def of(
        cls, people: int, owners: Ids, cells: pa.ChunkedArray, subjects: Ids | None = None
    ) -> Cells:
        return cls(people, owners, *distinct_texts(cells.fill_null("")), subjects)


@dataclass(frozen=True, eq=False)
class Tokens:
    """A SciPy array with a row for each person or text, and the token of each of its columns."""

    matrix: Any
    keys: Ids  # ascending

    @classmethod
    def of(cls, rows: int, hashed: Iterable[Hashed]) -> Tokens:
        from scipy import sparse

        empty = np.zeros(0, np.intp), np.zeros(0, np.uint64)
        positions, hashes = map(np.concatenate, zip(empty, *hashed, strict=True))
        columns, keys = pd.factorize((hashes % np.uint64(TOKENS)).astype(np.int32), sort=True)
        weights = np.ones(len(columns), np.float32)
        return cls(sparse.csr_array((weights, (positions, columns)), (rows, len(keys))), keys)


@dataclass(frozen=True, eq=False)
class ColumnFeatures:
    """How one column's cells become features. Make it with `of`, from a sample of the cells."""

    forms: tuple[str, ...] = ("whole",)  # those that suit the column
    decimal: str | None = None  # if the cells are numbers
    time_format: str | None = None  # if they are times
    per_second: float = 0.0  # the unit, if their numbers may be times
    number_marks: Reals = field(default_factory=lambda: np.zeros(0))  # these ascend
    text_marks: tuple[str, ...] = ()
    summary_marks: tuple[Reals, ...] = ()
    usual_gap: float = 1.0
    group_keys: Ids = field(default_factory=lambda: np.zeros(0, np.int32))
    subjects: Ids = field(default_factory=lambda: np.zeros(0, np.int32))  # ascending
    subject_shares: Floats = field(default_factory=lambda: np.zeros(0, np.float32))  # by groups

    @classmethod
    def of(
        cls, sample: Cells, decimal: str | None = None, only: Collection[str] | None = None
    ) -> ColumnFeatures:
        """With all the forms that suit the sample, or `only` some. Its order does not matter."""
        order = pc.sort_indices(sample.texts).to_numpy()
        tried = sample.texts.take(_spread_out(order, TRIED_TEXTS))
        column = cls._reading(tried.filter(pc.not_equal(tried, "")), decimal)
        numbers = column.numbers(sample.texts)
        has_numbers = np.mean(~np.isnan(numbers)) >= MIN_READABLE
        forms = ["whole"]
        if len(sample.texts) > FEW_TEXTS:
            forms += ["shape", "end"]
            if not column.is_ordered:
                forms += ["words", "word pairs", "letters", "start", "spelling"]
                sizes = np.bincount(sample.codes)[order]
                marks = sample.texts.take(_spread_out(np.repeat(order, sizes), MARKS))
                column = replace(column, text_marks=tuple(marks.to_pylist()))
            if not column.time_format:
                forms += ["places", "remainders"] if has_numbers else ["places"]
            forms += ["nearness"] * bool(has_numbers) + ["clock"] * bool(column.per_second)
        if has_numbers and len(distinct := np.unique(numbers[~np.isnan(numbers)])) > 2:
            forms.append("order")
            column = replace(
                column,
                number_marks=_marks(numbers[sample.codes]),
                usual_gap=float(np.median(np.diff(distinct))),
            )
        if np.bincount(sample.owners).max() > 1 and (only is None or "summary" in only):
            forms.append("summary")
            figures = column._summary(sample, numbers)
            column = replace(column, summary_marks=tuple(map(_marks, figures)))
        column = replace(column, forms=tuple(form for form in forms if not only or form in only))
        return column if only and "about" not in only else column._with_groups(sample)

    @classmethod
    def _reading(cls, texts: pa.Array, decimal: str | None) -> ColumnFeatures:
        """Whether these texts are numbers, times or neither."""
        if not len(texts):
            return cls()
        column = cls(decimal=decimal or likely_decimal(without_units(texts)))
        numbers = column.numbers(texts)
        if np.mean(~np.isnan(numbers)) >= MIN_READABLE:
            units = (1e3**power for power in range(4))
            fits = (
                u for u in units if EPOCH_SECONDS[0] < np.nanmedian(numbers) / u < EPOCH_SECONDS[1]
            )
            return replace(column, per_second=next(fits, 0.0))
        with warnings.catch_warnings():
            warnings.simplefilter(
                "ignore"
            )  # about the order of day and month, which are both tried
            guesses = [
                guess_datetime_format(text[:MAX_CHARACTERS], is_day_first)
                for text in _spread_out(np.array(_wall_clock(texts).to_pylist(), object), 5)
                for is_day_first in (False, True)
            ]
        readings = [
            cls(time_format=guess, per_second=1.0)
            for guess in dict.fromkeys(["ISO8601", *filter(None, guesses)])
        ]
        shares = [np.mean(~np.isnan(each.numbers(texts))) for each in readings]
        return readings[np.argmax(shares)] if max(shares) >= MIN_READABLE else cls()

    @property
    def is_ordered(self) -> bool:
        """Whether its cells are numbers or times."""
        return bool(self.decimal or self.time_format)

    def numbers(self, texts: pa.Array) -> Reals:
        """What puts each text in order, or NaN: its number, its time, or its one run of digits."""
        if not self.time_format and pc.all(pc.ascii_is_decimal(texts)).as_py():  # a quick way
            return np.asarray(texts.cast(pa.float64()).to_numpy()).clip(max=LIMIT)
        if self.decimal:
            return numbers_in(without_units(texts), self.decimal)
        if self.time_format:
            cells = _wall_clock(texts).to_pandas()
            times = pd.to_datetime(cells, format=self.time_format, errors="coerce", utc=True)
            return np.where(times.isna(), np.nan, times.array.asi8 / 1e9)
        digits = pc.extract_regex(texts, r"^\D*(?P<digits>\d{1,30})\D*$").flatten()[0]
        return numbers_in(digits)

    def tokens(
        self, cells: Cells, forms: Collection[str] | None = None
    ) -> Iterator[tuple[str, Tokens]]:
        """For each form, people by tokens. A row's length does not grow with its cells."""
        from scipy import sparse

        numbers = self.numbers(cells.texts)
        ones, shape = np.ones(len(cells.codes), np.float32), (cells.people, len(cells.texts))
        counts = sparse.csr_array((ones, (cells.owners, cells.codes)), shape)
        for form in self.forms if forms is None else forms:
            if form == "about":
                yield form, self._about(cells)
            elif form == "summary":
                figures = zip(self.summary_marks, self._summary(cells, numbers), strict=True)
                ranks = (_ranks(*figure) for figure in figures)
                parts = (part for at, each in enumerate(ranks) for part in _bands(str(at), each))
                yield form, _unit_rows(Tokens.of(cells.people, map(_hashed, parts)))
            else:
                of_texts = Tokens.of(len(numbers), self._hashes(form, cells.texts, numbers))
                yield form, _unit_rows(Tokens(counts @ of_texts.matrix, of_texts.keys))

    def groups(self, cells: Cells) -> Flags:
        """Cells by *groups*: a few large sets of cells, such as those above the median."""
        tokens = self._group_candidates(cells.texts)
        is_in = np.zeros((len(cells.texts), len(self.group_keys)), bool)
        _, ours, theirs = np.intersect1d(self.group_keys, tokens.keys, return_indices=True)
        is_in[:, ours] = tokens.matrix[:, theirs].toarray() > 0
        return np.asarray(is_in[cells.codes])

    def partitions(self, form: str, texts: pa.Array) -> Iterator[NDArray[np.intp]]:
        """Each way in which a form puts the texts into groups, as their numbers from 0.

        For `words`, each of the commonest sets the texts that have it against the others.
        """
        if form == "words":
            has_word = Tokens.of(len(texts), _words(texts, in_pairs=False)).matrix.tocsc()
            for word in np.argsort(-np.diff(has_word.indptr), kind="stable")[:MAX_GROUPS]:
                yield pd.factorize(has_word[:, [word]].toarray()[:, 0] > 0)[0]
            return
        for _, tokens in self._parts(form, texts, self.numbers(texts)):
            yield pd.factorize(np.asarray(tokens), use_na_sentinel=False)[0]

    def _group_candidates(self, texts: pa.Array) -> Tokens:
        numbers = self.numbers(texts)
        hashed = [*self._hashes("words" if "words" in self.forms else "whole", texts, numbers)]
        if "order" in self.forms:
            ranks = _ranks(self.number_marks, numbers)
            tests = {f"above {share}": ranks > share for share in (0.1, 0.3, 0.5, 0.7, 0.9)}
            if "clock" in self.forms:
                hours = numbers / self.per_second / 3_600
                tests |= {f"from {hour}": (hours - hour) % 24 < 12 for hour in (0, 6)}
                tests["weekend"] = (hours // 24 + 3) % 7 >= 5
            hashed += [_hashed((name, np.where(holds, 1, np.nan))) for name, holds in tests.items()]
        return Tokens.of(len(texts), hashed)

    def _with_groups(self, sample: Cells) -> ColumnFeatures:
        """The groups are the candidates that split the cells most evenly."""
        tokens, sizes = self._group_candidates(sample.texts), np.bincount(sample.codes)
        held = sizes @ (tokens.matrix > 0)
        smaller = np.minimum(held, sizes.sum() - held)
        # Two groups of one size are mostly the same, or each other's opposite.
        firsts = np.unique(-smaller, return_index=True)[1][:MAX_GROUPS]
        chosen = firsts[smaller[firsts] > 1]
        if not len(chosen):
            return self
        grouped = replace(self, group_keys=tokens.keys[chosen])
        if sample.subjects is None:
            return grouped
        by_subject = pd.DataFrame(grouped.groups(sample)).groupby(sample.subjects).mean()
        return replace(
            grouped,
            forms=(*self.forms, "about"),
            subjects=by_subject.index.to_numpy(),
            subject_shares=by_subject.to_numpy(np.float32),
        )

    def _about(self, cells: Cells) -> Tokens:
        """A cell counts by how unusual it is for its subject, which so tells nothing by itself."""
        from scipy import sparse

        positions = pd.Index(self.subjects).get_indexer(cells.subjects)
        known, groups = positions >= 0, len(self.group_keys)
        sizes = np.sqrt(np.bincount(cells.owners) * groups, dtype=np.float32)[cells.owners[known]]
        weights = self.groups(cells)[known] - self.subject_shares[positions[known]]
        weights /= sizes[:, None]
        rows, group = np.nonzero(weights)
        places = cells.owners[known][rows], positions[known][rows] * groups + group
        shape = cells.people, len(self.subjects) * groups
        matrix = sparse.csr_array((weights[rows, group], places), shape)
        return Tokens(matrix, 2 * np.arange(shape[1], dtype=np.int32))

    def _summary(self, cells: Cells, numbers: Reals) -> list[Reals]:
        """Figures on each person's cells. Where those are no numbers, their lengths stand in."""
        numbers = np.asarray(numbers if self.is_ordered else pc.utf8_length(cells.texts), float)
        order = np.argsort(numbers)
        pairs = np.sort(cells.owners.astype(np.int64) << 32 | np.argsort(order)[cells.codes])
        distinct = pairs[np.diff(pairs, prepend=-1) > 0] >> 32
        counts = [np.bincount(each, minlength=cells.people) for each in (cells.owners, distinct)]
        owners, numbers = pairs >> 32, numbers[order][pairs.astype(np.int32)]
        owners, numbers = owners[~np.isnan(numbers)], numbers[~np.isnan(numbers)]
        is_gap = owners[1:] == owners[:-1]
        gaps = np.log1p(np.diff(numbers)[is_gap] / self.usual_gap)

        def per_person(combine: np.ufunc, owners: Integers, figures: Reals) -> Reals:
            starts, found = (
                np.flatnonzero(np.diff(owners, prepend=-1)),
                np.full(cells.people, np.nan),
            )
            found[owners[starts]] = combine.reduceat(figures, starts)
            return found

        def mean(owners: Integers, figures: Reals) -> Reals:
            return per_person(np.add, owners, figures) / np.bincount(owners, minlength=cells.people)

        means = mean(owners, numbers)
        ends = [per_person(each, owners, numbers) for each in (np.add, np.minimum, np.maximum)]
        spreads = mean(owners, (numbers - means[owners]) ** 2)
        of_gaps = mean(owners[1:][is_gap], gaps), per_person(np.minimum, owners[1:][is_gap], gaps)
        return [*np.array(counts, float), means, spreads, *ends, *of_gaps]

    def _hashes(self, form: str, texts: pa.Array, numbers: Reals) -> Iterator[Hashed]:
        if form in ("words", "word pairs"):
            return _words(texts, in_pairs=form == "word pairs")
        return map(_hashed, self._parts(form, texts, numbers))

    def _parts(self, form: str, texts: pa.Array, numbers: Reals) -> Iterator[Part]:
        if form in ("order", "nearness", "remainders", "clock"):
            return self._number_parts(form, numbers)
        if form == "spelling":
            marks = pa.chunked_array([self.text_marks], pa.string())
            return _bands(form, range_of(marks, pa.chunked_array([texts])) / (len(marks) + 1))
        return _text_parts(form, texts)

    def _number_parts(self, form: str, numbers: Reals) -> Iterator[Part]:
        if form == "order":
            yield from _bands(form, _ranks(self.number_marks, numbers))
        elif form == "nearness":
            steps = numbers / self.usual_gap
            yield from ((f"stretch {length}", steps // length) for length in STRETCHES)
            yield "shifted", (steps + 1) // 2
        elif form == "remainders":
            yield from ((f"by {divisor}", np.floor(numbers) % divisor) for divisor in DIVISORS)
            yield "fraction", numbers % 1 // (1 / 24)
        else:
            seconds = numbers / self.per_second
            for name, length, turn in [("second", 1, 60), ("minute", 300, 12)]:
                yield name, seconds // length % turn
            hours = seconds // 3_600
            yield from ((f"{span} hours", hours % 24 // span) for span in (1, 3, 8))
            yield from [("weekday", (hours // 24) % 7), ("of the week", hours // 6 % 28)]
            days = pd.to_datetime(np.where(np.abs(seconds) < 9e9, seconds, np.nan), unit="s")
            yield from [("day", days.day.to_numpy(float)), ("month", days.month.to_numpy(float))]


def _text_parts(form: str, texts: pa.Array) -> Iterator[Part]:
    lengths = pc.utf8_length(texts)
    longest = min(MAX_CHARACTERS, pc.max(lengths).as_py() or 0)

    def cut(start: int, stop: int | None, needed: int) -> pa.Array:
        part = pc.utf8_slice_codeunits(
            texts, start, MAX_CHARACTERS * 10**6 if stop is None else stop
        )
        return pc.if_else(pc.greater_equal(lengths, needed), part, None)

    if form == "whole":
        yield form, texts
    elif form == "shape":
        shape = texts
        for characters, mark in [(r"\p{Lu}+", "A"), (r"\p{Ll}+", "a"), (r"\d+", "9")]:
            shape = pc.replace_substring_regex(shape, characters, mark)
        yield "pattern", pc.utf8_slice_codeunits(shape, 0, 12)
        yield "length", np.rint(8 * np.log1p(lengths.to_numpy()))
        yield "decimals", pc.utf8_length(pc.replace_substring_regex(texts, r"^.*[.,]|^[^.,]*$", ""))
    elif form == "start":
        yield from ((form, cut(0, size, size)) for size in PART_LENGTHS if size <= longest)
    elif form == "end":
        yield from ((form, cut(-size, None, size)) for size in PART_LENGTHS[:7] if size <= longest)
    elif form == "places":
        for place in range(min(longest, MAX_CHARACTERS // 2)):
            yield from ((f"at {place}", cut(place, place + size, place + size)) for size in (1, 2))
    else:
        texts = pc.utf8_lower(texts)
        for place in range(longest):
            yield from ((form, cut(place, place + size, place + size)) for size in (1, 3))


def _words(texts: pa.Array, in_pairs: bool) -> Iterator[Hashed]:
    """An emoji or a Chinese character is a word. `w12` is one, and so are its `w` and its `12`."""
    spaced = pc.replace_substring_regex(texts, r"[\p{So}\p{Han}]", r" \0 ")
    finer = pc.replace_substring_regex(
        spaced, r"(\p{Ll})(\p{Lu})|(\pL)(\d)|(\d)(\pL)", r"\1\3\5 \2\4\6"
    )
    finer = pc.if_else(pc.not_equal(finer, spaced), finer, None)
    for written in (spaced,) if in_pairs else (spaced, finer):
        lists = pc.split_pattern_regex(pc.utf8_lower(written), r"[^\pL\pN\pM\p{So}]+")
        words = lists.flatten()
        is_word = np.asarray(pc.not_equal(words, ""))
        owners = np.repeat(np.arange(len(texts)), pc.list_value_length(lists).fill_null(0))[is_word]
        hashes = text_hashes("word", pa.chunked_array([words]))[is_word]
        if in_pairs:
            is_pair = owners[1:] == owners[:-1]
            owners, hashes = owners[1:][is_pair], hash_of(hashes[:-1], hashes[1:])[is_pair]
        yield owners, hashes


def _hashed(part: Part) -> Hashed:
    name, tokens = part
    if isinstance(tokens, pa.Array):
        positions = np.flatnonzero(tokens.is_valid())
        return positions, text_hashes(name, pa.chunked_array([tokens.drop_null()]))
    positions = np.flatnonzero(~np.isnan(tokens))
    return positions, hash_of(name, tokens[positions] + 0.0)  # which makes -0.0 a plain 0.0


def _wall_clock(texts: pa.Array) -> pa.Array:
    """Times without their zones, which the form `end` has."""
    return pc.replace_substring_regex(texts, _TIME_ZONE, r"\1")


def _spread_out(ordered: NDArray[Any], most: int) -> NDArray[Any]:
    """So many of the entries, at even steps from the first to the last."""
    return np.asarray(ordered[np.linspace(0, len(ordered) - 1, min(most, len(ordered)), dtype=int)])


def _marks(numbers: Reals) -> Reals:
    return _spread_out(np.sort(numbers[~np.isnan(numbers)]), MARKS)


def _ranks(marks: Reals, numbers: Reals) -> Reals:
    """From 0 to below 1: the share of the marks under each number, counting half of its equals."""
    ends = sum(np.searchsorted(marks, numbers, side) for side in ("left", "right"))
    return np.where(np.isnan(numbers), np.nan, ends / (2 * len(marks) + 1))


def _bands(name: str, ranks: Reals) -> Iterator[Part]:
    return ((f"{name} in {count}", np.floor(ranks * count)) for count in BANDS)


def _unit_rows(counts: Tokens) -> Tokens:
    """The root of each token's share of the row, so that a second use adds less than the first."""
    matrix = counts.matrix
    totals = np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr))
    matrix.data = np.sqrt(matrix.data / totals)
    return counts
