"""How each key can be generalised, and what each step loses.

A key's hierarchy comes from a file in the form of the ARX tool, or is made of round ranges if the
key is ordered. Any other key has only `*` above its values.
"""

from __future__ import annotations

from calendar import monthrange
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, localcontext
from itertools import pairwise
from math import floor
from typing import Literal, Self, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from leakgauge.arrays import Codes, Counts, Reals
from leakgauge.caveats import Caveat, note
from leakgauge.engines.engine import Batch, Engine, SavedTable
from leakgauge.engines.tables import with_size
from leakgauge.errors import InputError
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.cells import MISSING, SUPPRESSED, TidyTable
from leakgauge.microdata.headings import column_name, column_names, is_among
from leakgauge.microdata.hierarchy_files import MAX_VALUES, HierarchyFile
from leakgauge.microdata.sums import add_up
from leakgauge.sentences import counted, quoted
from leakgauge.tables.frames import DURATION, duration_seconds, duration_text
from leakgauge.tables.numbers import Form, forms_of, number_in, number_spelling

RecodingMethod = Literal["hierarchy", "ranges", "suppression"]

_MERGED_NUMBERS = (
    "In {!r}, equal numbers such as 3.0 and 3 were written in their commonest form, which merged "
    "{}. If they are different codes, give the key a hierarchy with a line for each."
)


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

    @property
    def seen_losses(self) -> Reals:
        """As `losses`, but a node that is written like the one above it loses as much.

        So it is with a value `Other` that shares the label `Other` with some rare ones.
        """
        losses, labels = self.losses.copy(), np.asarray(self.labels)
        for above, below in pairwise(self.nodes[::-1]):
            is_alike = labels[above] == labels[below]
            losses[below[is_alike]] = losses[above[is_alike]]
        return losses

    def level_of_nodes(self) -> Counts:
        return np.searchsorted(self.nodes[:, 0], np.arange(len(self.labels)), side="right") - 1


def build_hierarchies(
    engine: Engine,
    table: TidyTable,
    files: Mapping[str, HierarchyFile],
    settings: AnonymizeSettings,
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
            caveats.append(note(_MERGED_NUMBERS.format(heading, counted(merged, "spelling"))))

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

End = TypeVar("End", int, Decimal)  # of a range


def _refuse_unclear_marks(heading: str, values: Sequence[str]) -> None:
    """For a key that was not read as numbers. Its ranges would take 1.000 for one."""
    forms = forms_of(pa.array(values, pa.string()))
    if Form.MAYBE_THOUSANDS in forms and Form.TEXT not in forms:
        raise InputError(
            f"--ordered {heading!r} has numbers in which a point could group thousands, as in "
            "1.000. Name the decimal mark with --decimal point or --decimal comma."
        )


def can_be_ranged(values: Sequence[str]) -> bool:
    """Whether all of a column's values are dates, or all are durations."""
    texts = pd.Series(
        [value for value in values if value not in (MISSING, SUPPRESSED)], dtype=object
    )
    return any(texts.str.fullmatch(pattern).all() for pattern in (_DATE, DURATION))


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
    is_date, is_duration = map(texts.str.fullmatch, (_DATE, DURATION))
    if is_number.all():
        ordered = sorted(values, key=lambda text: (numbers[text], text))
        with localcontext(prec=EXACT_DIGITS):
            candidate_levels = list(_number_ranges(ordered, sorted(numbers.values())))
    elif is_date.all():
        ordered = sorted(values, key=lambda text: (_first_month(text), text))
        candidate_levels = list(_date_ranges(ordered))
    elif is_duration.all():
        ordered = sorted(values, key=lambda text: (duration_seconds(text), text))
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
    seconds = [floor(duration_seconds(text)) for text in ordered]

    def label(low: int, width: int) -> str:
        return f"{duration_text(low)} to under {duration_text(low + width)}"

    for width in SECONDS:
        yield _labelled([second - second % width for second in seconds], width, label)


def _labelled(lows: Sequence[End], width: End, label: Callable[[End, End], str]) -> list[str]:
    """The label of each range, from its lower end. Each is worded only once."""
    labels = {low: label(low, width) for low in set(lows)}
    return [labels[low] for low in lows]
