"""Footnotes and rows of totals, which would pass for people.

Notes that stand apart below a sheet's table are skipped. A table with any other is refused.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from math import isclose
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leakgauge.errors import InputError
from leakgauge.tables.schema import quoted

PROBLEM = "the form of a footnote or of totals"
REMEDY = (
    "Delete all notes and totals, since they would count as people. If such a row is a person, "
    "give the table as Parquet, of which every row is read."
)
MIN_ADDENDS = 3

# These are patterns for Python and Java alike. A note is a row with only its first cell filled.
NOTE = r"^(?:[*†‡©]+\s*[^*\s]|\(?\d\)\s|[^:]*:(?:\s|$)|(?:\S+\s+){5}\S)"
_TOTAL = (
    r"(?:grand |sub[- ]?)?totals?|total g.n.ral|totale|totaal|totalt|summ?[ae]?"
    r"|(?:ins)?gesamt(?:ergebnis|summe)?"
)


def totals_pattern(delimiter: str) -> str:
    """For a row's filled cells, joined by `delimiter`: a word for a total, then only numbers."""
    numbers = rf"(?:[-+\d\s.,%$€£()]|{delimiter})*+"
    return rf"(?i)^(?:{_TOTAL})(?: \([^)]*\))?:?(?:{delimiter}{numbers})?$"


def split_off_notes(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The table's rows, and the notes at the end that an empty row sets apart from them."""
    notes: list[str] = []
    end, apart = len(rows), 0
    for number in reversed(range(len(rows) if rows.shape[1] > 1 else 0)):
        texts = _texts(rows.iloc[number])
        if len(texts) > 1 or (texts and not re.match(NOTE, texts[0])):
            break
        notes += texts
        if not texts and notes:
            end, apart = number, len(notes)
    return rows.iloc[:end], notes[:apart][::-1]


def check(rows: pd.DataFrame, source: str) -> None:
    """Refuse rows among which is a footnote or totals. The index has their numbers for messages."""
    is_filled = rows.notna().to_numpy()
    counts = is_filled.sum(axis=1)
    if rows.shape[1] < 2 or not counts.any():
        return
    found = list(_worded_as_footers(rows, is_filled))
    last = counts.nonzero()[0][-1]
    if _ends_in_notes(counts[: last + 1]) or _ends_in_sums(rows.iloc[: last + 1]):
        found.append(last)
    if found:
        row = rows.iloc[min(found)]
        raise InputError(
            f"row {row.name} of {source}, {quoted(_texts(row), most=5)}, has {PROBLEM}. {REMEDY}"
        )


def _texts(row: pd.Series) -> list[str]:
    return [" ".join(str(cell).split()) for cell in row.dropna()]


def _worded_as_footers(rows: pd.DataFrame, is_filled: NDArray[np.bool_]) -> Iterator[int]:
    firsts, totals = is_filled.argmax(axis=1), re.compile(totals_pattern("\t"))
    is_alone = is_filled.sum(axis=1) == 1
    for column in np.unique(firsts):
        (numbers,) = (firsts == column).nonzero()
        for number, cell in zip(numbers, rows.iloc[numbers, column], strict=True):
            if not isinstance(cell, str):
                continue
            is_note = column <= firsts[0] and is_alone[number] and re.match(NOTE, cell)
            if is_note or (
                totals.match(cell.strip()) and totals.match("\t".join(_texts(rows.iloc[number])))
            ):
                yield number


def _ends_in_notes(counts: NDArray[np.int_]) -> bool:
    """Whether the rows below the last empty one have a single cell, or fewer than all above it."""
    gap = max((counts == 0).nonzero()[0], default=0)
    above = counts[:gap][counts[:gap] > 0]
    return bool(len(above) and counts[gap:].max() < max(2, above.min()))


def _ends_in_sums(rows: pd.DataFrame) -> bool:
    """Whether the last row adds up a column, and has a label of its own or else an empty cell."""
    above, last = rows.iloc[:-1], rows.iloc[-1].dropna()
    labels = [(column, cell) for column, cell in last.items() if isinstance(cell, str)]
    if len(labels) > 1 or any(above[column].isin([cell]).any() for column, cell in labels):
        return False
    is_unlike_a_person = bool(labels) or len(last) < rows.shape[1]
    return is_unlike_a_person and any(_is_sum(cell, above[column]) for column, cell in last.items())


def _is_sum(cell: object, column: pd.Series) -> bool:
    if not isinstance(cell, Real) or cell <= 0:
        return False
    numbers = pd.to_numeric(column, errors="coerce")
    return bool((numbers > 0).sum() >= MIN_ADDENDS) and isclose(cell, numbers.sum())
