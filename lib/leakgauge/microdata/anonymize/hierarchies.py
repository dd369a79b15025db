"""How each key can be generalised, and what each step loses.

A key's hierarchy comes from a file in the form of the ARX tool, or is made of round ranges if the
key is ordered. Any other key has only `*` above its values.
"""

from __future__ import annotations

import csv
import re
from calendar import monthrange
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, localcontext
from math import floor
from typing import Literal, Self, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import SparkSession

from leakgauge.arrays import Codes, Counts, Reals
from leakgauge.caveats import Caveat, note
from leakgauge.engines.engine import Batch, Engine, SavedTable
from leakgauge.engines.tables import with_size
from leakgauge.errors import InputError
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.cells import MISSING, SUPPRESSED, TidyTable
from leakgauge.microdata.headings import column_name, column_names, is_among
from leakgauge.microdata.sums import add_up
from leakgauge.sentences import counted, quoted
from leakgauge.tables.files import data_files
from leakgauge.tables.frames import duration_text
from leakgauge.tables.numbers import Form, forms_of, number_in, number_spelling
from leakgauge.tables.reader import read_lines
from leakgauge.tables.schema import ReadOptions, normalized_heading

RecodingMethod = Literal["hierarchy", "ranges", "suppression"]

MAX_VALUES = 250_000  # of one key, and of one file


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """A tree over the values that a key has in the table.

    The values are numbered so that those under one node are neighbours. Level 0 has the values
    themselves, so a value's number is also that of its node. The last level has only `*`.
    """

    heading: str
    method: RecodingMethod
    nodes: Codes  # levels by values: the node above each value at each level
    labels: pa.Array  # of each node
    losses: Reals  # the information loss of a cell that is written as each node
    rows: Counts  # how many have each value
    values: pa.Array  # spelled as in tidy cells

    @classmethod
    def of(
        cls, heading: str, method: RecodingMethod, paths: pd.DataFrame, rows: Mapping[str, int]
    ) -> Self:
        """`paths` has a row for each value, and its labels from fine to coarse in columns from 0.

        A missing cell that has no path can only be suppressed, and a suppressed one stays so.
        """
        if not len(paths) or (paths.iloc[:, -1] != SUPPRESSED).any():
            paths = paths.reindex(columns=range(len(paths.columns) + 1), fill_value=SUPPRESSED)
        # A node's loss is the share of the other values that it cannot tell a cell from.
        others = {level: paths.groupby(level)[0].transform("size") - 1 for level in paths}
        losses = pd.DataFrame(others) / max(len(paths) - 1, 1)
        marks = [mark for mark in (MISSING, SUPPRESSED) if not (paths[0] == mark).any()]
        added = [[mark] * (len(paths.columns) - 1) + [SUPPRESSED] for mark in marks]
        paths = pd.DataFrame([*paths.to_numpy().tolist(), *added])
        losses = losses.reindex(paths.index, fill_value=0.0).mask(paths == SUPPRESSED, 1.0)

        # Sort the values by their coarsest label, then by the next, in the paths' own order.
        present = paths[paths[0].isin(rows.keys())]
        ranks = pd.DataFrame({level: pd.factorize(present[level])[0] for level in present})
        order = present.index[np.lexsort(ranks.to_numpy().T)]
        nodes, labels, node_losses = [], list[str](), list[float]()
        for level in paths:
            codes, texts = pd.factorize(paths[level][order])
            nodes.append(codes + len(labels))
            labels += list(texts)
            node_losses += list(losses[level][order].groupby(codes).first())
        counts = np.array([rows[value] for value in paths[0][order]], np.int64)
        texts = pa.array(labels, pa.string())
        by_level, values = np.array(nodes, np.int32), texts[: len(counts)]
        return cls(heading, method, by_level, texts, np.array(node_losses, float), counts, values)

    def with_spellings(self, spellings: Mapping[str, str]) -> Self:
        """With each exact value written as the table typed it."""
        exact = pa.array([spellings[value] for value in self.values.to_pylist()], pa.string())
        return replace(self, labels=pa.concat_arrays([exact, self.labels[len(exact) :]]))

    @property
    def levels(self) -> int:
        return len(self.nodes)

    def level_of_nodes(self) -> Counts:
        return np.searchsorted(self.nodes[:, 0], np.arange(len(self.labels)), side="right") - 1


def build_hierarchies(
    engine: Engine, table: TidyTable, files: dict[str, HierarchyFile], settings: AnonymizeSettings
) -> tuple[dict[str, Hierarchy], list[Caveat]]:
    """Each key's hierarchy, by the name of its column. `files` go by the keys' headings."""
    hierarchies, caveats, headings = {}, [], settings.keys
    for heading, typed in zip(headings, _count_texts(engine, table.saved, headings), strict=True):
        name, rows, spellings = column_name(heading), Counter[str](), {}
        is_respelled = name in table.respelled
        for text in sorted(typed, key=lambda text: (typed[text], text)):  # the commonest last
            value = number_spelling(text, table.respelled[name]) if is_respelled else text
            rows[value], spellings[value] = rows[value] + typed[text], text
        if merged := len(typed) - len(rows):
            caveats.append(_merged_numbers(heading, merged))

        values = sorted(rows.keys() - {MISSING, SUPPRESSED})
        method: RecodingMethod
        if file := files.get(heading):
            method, paths = "hierarchy", file.paths_for(heading, values, name in table.numbers)
        elif is_among(heading, settings.ordered):
            if name not in table.numbers:
                _refuse_unclear_marks(heading, values)
            method, paths = "ranges", range_paths(heading, values)
        else:
            method, paths = "suppression", pd.DataFrame({0: values}, dtype=object)
        hierarchies[name] = Hierarchy.of(heading, method, paths, rows).with_spellings(spellings)
    return hierarchies, caveats


def _count_texts(
    engine: Engine, table: SavedTable, headings: Sequence[str]
) -> list[dict[str, int]]:
    """The rows that have each value of each key, as it was typed."""

    def limited(*tables: pa.Table) -> pa.Table:
        return add_up(*tables)[: MAX_VALUES + 1]

    def count(batch: Batch) -> list[pa.Table]:
        columns = (batch.table[name].fill_null(MISSING) for name in column_names(headings))
        return [limited(with_size(pa.table({"value": cells}))) for cells in columns]

    by_key = engine.reduce(count, lambda one, other: list(map(limited, one, other)), [table])
    for heading, texts in zip(headings, by_key, strict=True):
        if len(texts) > MAX_VALUES:
            raise InputError(
                f"the key {heading!r} has more values than the limit of {MAX_VALUES:,}. Round it "
                "first, or move it from --keys to --drop."
            )
    return [dict(zip(*texts.to_pydict().values(), strict=True)) for texts in by_key]


def _merged_numbers(heading: str, spellings: int) -> Caveat:
    return note(
        f"In {heading!r}, equal numbers such as 3.0 and 3 were written in their commonest form, "
        f"which merged {counted(spellings, 'spelling')}. If they are different codes, give the key "
        "a hierarchy with a line for each."
    )


# Hierarchy files: a line for each value, with its labels from fine to coarse.

DELIMITERS = ";\t|,"  # the comma last, since a range such as [0, 5[ has one
MAX_FILE_LEVELS = 20
_ENDING = r"\.(csv|tsv|txt)(\.gz)?$"
_ARX_START = r"^(.*_)?hierarchy_"  # as in adult_hierarchy_age.csv
_HEADER = r"level[ _-]?[01]|value"


@dataclass(frozen=True)
class HierarchyFile:
    name: str
    rows: list[list[str]]
    decimal: str | None = None

    @property
    def holds_codes(self) -> bool:
        """Whether it tells apart what as numbers would be one value, such as 250.1 and 250.10."""
        values = {row[0] for row in self.rows}
        return len({number_spelling(value, self.decimal) for value in values}) < len(values)

    def paths_for(self, heading: str, values: Sequence[str], holds_numbers: bool) -> pd.DataFrame:
        """The file's lines for `Hierarchy.of`, without any header.

        It raises an error unless they form a tree that has all the table's `values`.
        """
        paths = pd.DataFrame(self.rows)
        if holds_numbers:
            paths[0] = paths[0].map(lambda value: number_spelling(value, self.decimal))
        first = paths[0][0]
        is_heading = normalized_heading(first) == normalized_heading(heading) or re.fullmatch(
            _HEADER, normalized_heading(first)
        )
        tops = paths.iloc[:, -1]
        ends_unlike_the_rest = len(tops) > 2 and tops[1:].nunique() == 1 and tops[0] != tops[1]
        if (is_heading or ends_unlike_the_rest) and first not in values:
            paths = paths[1:]
        paths = paths.drop_duplicates(ignore_index=True)
        for level in paths.columns[:-1]:
            steps = paths[[level, level + 1]].drop_duplicates()[level]
            if len(ambiguous := steps[steps.duplicated()]):
                raise InputError(
                    f"{self.name} is not a valid hierarchy: in column {level + 1}, "
                    f"{quoted(list(ambiguous.unique()), most=5)} has more than one label to its "
                    "right. Give each a single one."
                )
        if lacking := sorted(set(values) - {*paths[0], MISSING, SUPPRESSED}):
            raise InputError(
                f"{self.name} lacks {len(lacking):,} of the values of {heading!r}, such as "
                f"{quoted(lacking, most=5)}; its first column has {quoted(list(paths[0]), most=3)}"
                ". Add a line for each, spelt exactly as in the table, or name texts that mean no "
                "answer with --missing."
            )
        return paths


def read_hierarchies(
    spark: SparkSession, folder: str | None, keys: Sequence[str], options: ReadOptions
) -> tuple[dict[str, HierarchyFile], list[Caveat]]:
    """The file of each key that has one. It is named after the key, as age.csv is."""
    if folder is None:
        return {}, []
    by_key: dict[str, HierarchyFile] = {}
    unused, known = [], {normalized_heading(key): key for key in keys}
    for file in (entry.location for entry in data_files(spark, folder)):
        stem = re.sub(_ENDING, "", normalized_heading(file.name))
        key = known.get(stem) or known.get(re.sub(_ARX_START, "", stem))
        if key is None:
            unused.append(file.name)
        elif key in by_key:
            raise InputError(f"{by_key[key].name} and {file} are both for {key!r}; keep one")
        else:
            parsed = parse_hierarchy(str(file), read_lines(spark, file.uri, options))
            by_key[key] = replace(parsed, decimal=options.decimal)
    if not by_key:
        raise InputError(
            f"--hierarchies has no file for any of the --keys; it has {quoted(unused)}. Name each "
            f"file after its key, as in {quoted([f'{keys[0]}.csv'])}."
        )
    without_file = [key for key in keys if key not in by_key]
    maybe_misnamed = note(
        f"--hierarchies has no file for {quoted(without_file)}, and did not use "
        f"{quoted(unused, most=5)}. If such a file is meant for one of those keys, name it after "
        "the key."
    )
    return by_key, [maybe_misnamed] if unused and without_file else []


def parse_hierarchy(name: str, lines: Sequence[str]) -> HierarchyFile:
    filled = [line for line in lines if line.strip(f'{DELIMITERS} "')]
    delimiter = next(
        (candidate for candidate in DELIMITERS if filled and candidate in filled[-1]), DELIMITERS[0]
    )
    ended = (f"{line}\n" for line in lines)
    reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = {}
    try:
        for fields in reader:
            cells = [field.strip() for field in fields]
            while cells and not cells[-1]:  # a spreadsheet may add empty cells at the end
                cells.pop()
            if cells:
                rows[reader.line_num] = cells
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} of {name} is not CSV: {error}") from error
    if not rows:
        raise InputError(f"{name} is empty")
    width = max(map(len, rows.values()))
    if width == 1:
        raise InputError(
            f"{name} has one column. Give each value its labels, as in 'Oslo;Norway;Europe;*'."
        )
    for number, cells in rows.items():
        if len(cells) < width or not all(cells[1:]):
            raise InputError(
                f"line {number} of {name}, {quoted([delimiter.join(cells)])}, lacks some of the "
                f"{width} levels that other lines have. Remove a title, or repeat a label where a "
                "value has no coarser one."
            )
    if width > MAX_FILE_LEVELS or len(rows) > MAX_VALUES:
        raise InputError(
            f"{name} is past the limit of {MAX_VALUES:,} values or {MAX_FILE_LEVELS} levels"
        )
    return HierarchyFile(name, list(rows.values()))


# Round ranges, for an ordered key that has no file.

ROUND_WIDTHS = (1, 5, 10, 20)  # times any power of 100, so that each divides the next
SHORT_SCALE = 20  # whole numbers that span less go in ranges of 2, 4, 8 and 16, from the lowest
MONTHS = (1, 3, 12, 60, 120, 240, 1200)  # the widths of ranges of dates
# The widths of ranges of durations.
SECONDS = (1, 10, 60, 300, 900, *(3600 * hours for hours in (1, 3, 6, 24, 120, 240, 1200, 2400)))
# A level is kept only if it has at most this share of the previous one's ranges.
MAX_RANGES_LEFT = 0.8
MAX_RANGE_LEVELS = 8
EXACT_DIGITS = 300  # numbers stay under 1e100, so this leaves 200 decimals

_DATE = r"[0-9]{4,5}-((0[1-9]|1[0-2])(-[0-3][0-9]([T ][0-9:.]+)?)?|Q[1-4]|H[12])"
_DURATION = r"-?[0-9]{1,9}:[0-5][0-9]:[0-5][0-9](\.[0-9]{1,9})?"

End = TypeVar("End", int, Decimal)  # of a range


def _refuse_unclear_marks(heading: str, values: Sequence[str]) -> None:
    """For a key that was not read as numbers. Its ranges would take 1.000 for one."""
    forms = forms_of(pa.array(values, pa.string()))
    if Form.MAYBE_THOUSANDS in forms and Form.TEXT not in forms:
        raise InputError(
            f"--ordered {heading!r} has numbers in which a point could group thousands, as in "
            "1.000. Name the decimal mark with --decimal point or --decimal comma."
        )


def range_paths(heading: str, values: Sequence[str]) -> pd.DataFrame:
    """Each value's ranges from fine to coarse, for `Hierarchy.of`.

    The values are numbers, durations such as 26:00:00, or dates such as 2024-01-31, 2024-01,
    2024-Q1 or 2024-H1.
    """
    texts = pd.Series(values, dtype=object)
    if not values:
        return pd.DataFrame({0: texts})
    # A comma is left only in a column whose decimal mark is unclear, so it makes no number here.
    parsed = {text: number_in(text) for text in values if "," not in text}
    numbers = {text: number for text, number in parsed.items() if number is not None}
    is_number = texts.isin(numbers)
    is_date, is_duration = map(texts.str.fullmatch, (_DATE, _DURATION))
    if is_number.all():
        ordered = sorted(values, key=lambda text: (numbers[text], text))
        with localcontext(prec=EXACT_DIGITS):
            candidate_levels = list(_number_ranges(ordered, sorted(numbers.values())))
    elif is_date.all():
        ordered = sorted(values, key=lambda text: (_first_month(text), text))
        candidate_levels = list(_date_ranges(ordered))
    elif is_duration.all():
        ordered = sorted(values, key=lambda text: (_seconds(text), text))
        candidate_levels = list(_duration_ranges(ordered))
    else:
        unreadable = sorted(texts[~max(is_number, is_date, is_duration, key=sum)])
        raise InputError(
            f"--ordered {heading!r} has no hierarchy, so it must hold plain numbers, dates such as "
            "2024-01-31 or 2024-01, or durations such as 26:00:00, but it has "
            f"{quoted(unreadable, most=5)}. Name texts that mean no answer with --missing, or give "
            "the key a file in --hierarchies, or leave it out of --ordered. For grouped thousands, "
            "give --decimal point or --decimal comma."
        )
    levels, count = [], len(ordered)
    for labels in candidate_levels:
        if 1 < (ranges := len(set(labels))) <= MAX_RANGES_LEFT * count:
            levels.append(labels)
            count = ranges
    columns = [ordered, *levels[-MAX_RANGE_LEVELS:], [SUPPRESSED] * len(ordered)]
    return pd.DataFrame(dict(enumerate(columns)))


def _number_ranges(ordered: Sequence[str], numbers: Sequence[Decimal]) -> Iterator[list[str]]:
    """Each value's range, at one width after another.

    A range is written `20 to 24`, because a spreadsheet could take one with a dash for a date.
    """
    span = numbers[-1] - numbers[0]
    is_whole = all(number == floor(number) for number in numbers)
    # Codes such as 01234 keep their width.
    digits = max((len(text) for text in ordered if text[0] == "0" and text.isdigit()), default=0)

    def label(low: Decimal, width: Decimal) -> str:
        if is_whole:
            return f"{int(low):0{digits}} to {int(low + width) - 1:0{digits}}"
        return f"{low.normalize():f} to under {(low + width).normalize():f}"

    if is_whole and span < SHORT_SCALE:
        origin = numbers[0]
        widths = [Decimal(2**power) for power in range(1, 5)]
    else:
        origin, top = Decimal(0), span.adjusted() // 2
        powers = range(max(top - 5, 0) if is_whole else top - 5, top + 1)
        widths = [step * Decimal(100) ** power for power in powers for step in ROUND_WIDTHS]
    for width in (width for width in widths if width <= span):
        lows = [origin + floor((number - origin) / width) * width for number in numbers]
        yield _labelled(lows, width, label)


def _date_ranges(ordered: Sequence[str]) -> Iterator[list[str]]:
    """By month, quarter, year, and several years."""
    months = [_first_month(text) for text in ordered]

    def label(first: int, width: int) -> str:
        start, end = (
            f"{month // 12:04}-{month % 12 + 1:02}" for month in (first, first + width - 1)
        )
        year, month = divmod(first + width - 1, 12)
        return f"{start}-01 to {end}-{monthrange(year, month + 1)[1]}"

    for width in MONTHS:
        yield _labelled([month - month % width for month in months], width, label)


def _first_month(date: str) -> int:
    """The month in which a day, month, quarter or half-year starts, counted from the year 0."""
    year, part, *_ = date.split("-")
    return 12 * int(year) + {"Q": 3, "H": 6}.get(part[0], 1) * (int(part.lstrip("QH")) - 1)


def _duration_ranges(ordered: Sequence[str]) -> Iterator[list[str]]:
    seconds = [floor(_seconds(text)) for text in ordered]

    def label(low: int, width: int) -> str:
        return f"{duration_text(low)} to under {duration_text(low + width)}"

    for width in SECONDS:
        yield _labelled([second - second % width for second in seconds], width, label)


def _seconds(duration: str) -> float:
    hours, minutes, seconds = map(float, duration.lstrip("-").split(":"))
    return (-1 if duration[0] == "-" else 1) * (3600 * hours + 60 * minutes + seconds)


def _labelled(lows: Sequence[End], width: End, label: Callable[[End, End], str]) -> list[str]:
    """The label of each range, from its lower end. Each is worded only once."""
    labels = {low: label(low, width) for low in set(lows)}
    return [labels[low] for low in lows]
