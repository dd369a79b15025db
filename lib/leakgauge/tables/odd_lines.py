"""Lines that are not plain data: which are skipped, kept or refused, and what the user is told.

Legends, footnotes and rows of totals would pass for people. Notes that stand apart below a sheet's
table are skipped, and a table of people with any other is refused.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from math import isclose
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.arrays import Flags
from leakgauge.caveats import Caveat, Severity
from leakgauge.errors import InputError
from leakgauge.sentences import counted, quoted
from leakgauge.tables.numbers import likely_decimal, looks_like_number, numbers_in, without_units
from leakgauge.tables.schema import MISSING_MARKS

# Texts that usually mean "unknown", and so are odd as ids.
ID_MARKS = ("NA", "N/A", "#N/A", "NULL", "null", "NaN", "nan", "None", "<NA>", "\\N")
KEEP_DIGITS = "Export the table again from its source, with the ids as text."


@dataclass(frozen=True)
class OddLine:
    """One kind of odd line.

    Its `text` is that of a caveat, which quotes no cell because it goes into the report. For a kind
    that is refused, the text completes the sentence "3 rows have ...", and a `remedy` follows.
    """

    effect: Literal["skip", "keep", "refuse"]
    text: str
    severity: Severity = "note"
    remedy: str = ""

    def caveat(self, table: str, count: int) -> Caveat:
        return Caveat(self.severity, self.text.format(table=table, lines=counted(count, "line")))


# These lines hold nothing about anyone, so skipping them cannot hide a risk.
TITLE = OddLine("skip", "The job skipped {lines} above the header of --{table}.")
NOTE_BELOW = OddLine("skip", "The job skipped {lines} of notes below the table of --{table}.")
EMPTY = OddLine("skip", "The job skipped {lines} of --{table} in which every field is empty.")
HEADER = OddLine("skip", "The job skipped {lines} of --{table} in which its header is repeated.")
COMMENT = OddLine(
    "skip", "The job skipped {lines} of --{table} as comments, which start with # or %."
)

# These may be data that the audit lacks or has misread.
SKIPPED = OddLine(
    "skip",
    "The job skipped {lines} at the top of --{table}, as --skip-rows asks. The verdict does not "
    "cover any data there.",
    "warning",
)
EDGE_OR_COMMENT = OddLine(
    "skip",
    "The job skipped {lines} of --{table} as comments that could also be edges whose first id "
    "starts with # or %. If they are edges, save the file as CSV under the header src,dst. If "
    "they are comments, delete them.",
    "doubt",
)
ZERO = OddLine(
    "skip",
    "The job skipped {lines} of --{table} in which the matrix holds a zero. If a zero stands for "
    "an edge, the audit lacks those edges: give all the edges as CSV.",
    "warning",
)
MARK_AS_ID = OddLine(
    "keep",
    "In {lines} of --{table}, a text such as NA or NULL was read as an ordinary id. If it means "
    "that the id is unknown, different people or things were merged into one: delete those lines. "
    "If it is a real id, rename it.",
    "doubt",
)
# Several such rows are people whose value is "Total". One alone may be the table's totals.
WORDED_AS_TOTALS = OddLine(
    "keep", "The job read {lines} of --{table} that start with a word such as Total as people."
)

MALFORMED = OddLine(
    "refuse",
    "too few or too many fields, or an unclosed quote",
    remedy="Correct or remove such rows, and put any field that holds the separator in double "
    "quotes.",
)
FOOTER = OddLine(
    "refuse",
    "the form of a legend, of a footnote or of totals",
    remedy="Delete all notes, legends and totals, since they would count as people. If such a row "
    "is a person, give the table as Parquet, of which every row is read.",
)
INEXACT_ID = OddLine("refuse", "an id stored as a float too large to be exact", remedy=KEEP_DIGITS)

# While Spark reads a table, it gives each odd row its kind's index here, in the column `_odd_kind`.
FOUND_BY_SPARK = (
    EMPTY,
    HEADER,
    COMMENT,
    EDGE_OR_COMMENT,
    MARK_AS_ID,
    WORDED_AS_TOTALS,
    MALFORMED,
    FOOTER,
    INEXACT_ID,
)

MIN_ADDENDS = 3
MIN_END_ADDENDS = 100  # where only a file's end is read; no person's cell exceeds so many together
LAST_ROWS = 50  # in which a legend is looked for
COMPARED_ROWS = 1_000  # of those above, drawn to show what people's cells are like

_DEFINITION = re.compile(r".{1,40}\s=\s+\S|-?\w{1,2}(?:=|:\s|\s[-\u2013]\s)[^\W\d]")  # M = male
_LETTER = re.compile(r"[^\W\d_]")

# These are patterns for Python and Java alike. A note is a row with only its first cell filled.
NOTE = r"^(?:[*†‡©]+\s*[^*\s]|\(?\d\)\s|[^:]*:(?:\s|$))"
_TOTAL = (
    r"(?:grand |sub[- ]?)?totals?|total g.n.ral|totale|totaal|totalt|summe"
    r"|(?:ins)?gesamt(?:ergebnis|summe)?"
)
# In a row that has all its cells, these could as well be a person's name or answer.
_TOTAL_BESIDE_GAPS = r".{1,80} total|summ?a?|somme|average|mean"


def totals_pattern(delimiter: str, has_gaps: bool) -> str:
    """For a row's filled cells, joined by `delimiter`: a word for a total, then only numbers."""
    numbers = rf"(?:[-+\d\s.,%$€£()]|{delimiter})*+"
    words = f"{_TOTAL}|{_TOTAL_BESIDE_GAPS}" if has_gaps else _TOTAL
    return rf"(?i)^(?:{words})(?: \([^)]*\))?:?(?:{delimiter}{numbers})?$"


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


def refuse_footers(rows: pd.DataFrame, source: str) -> None:
    """Refuse rows that hold a legend, a footnote or totals. The index numbers them in messages."""
    is_filled = rows.notna().to_numpy()
    counts = is_filled.sum(axis=1)
    if rows.shape[1] < 2 or not counts.any():
        return
    found = list(_worded_as_footers(rows, is_filled))
    last = counts.nonzero()[0][-1]
    table, counts = rows.iloc[: last + 1], counts[: last + 1]
    if _ends_in_notes(counts) or _ends_in_lone_text(table, counts):
        found.append(last)
    if found:
        raise _refusal_of(rows.iloc[min(found)], source)
    refuse_legend_or_sums(table, source)


def refuse_legend_or_sums(rows: pd.DataFrame, source: str, is_whole: bool = True) -> None:
    """Refuse the last rows if they explain or add up those above. No row shows that by itself."""
    counts = np.trim_zeros(rows.notna().to_numpy().sum(axis=1), "b")
    if rows.shape[1] < 2 or len(counts) < 2:
        return
    rows = rows.iloc[: len(counts)]
    for row in _legend_rows(rows, counts):
        raise _refusal_of(row, source)
    if _ends_in_sums(rows, is_whole):
        raise _refusal_of(rows.iloc[-1], source)


def _refusal_of(row: pd.Series, source: str) -> InputError:
    return footer_refusal(f"row {row.name} of {source}, {quoted(_texts(row), most=5)},")


def footer_refusal(row: str) -> InputError:
    return InputError(f"{row} has {FOOTER.text}. {FOOTER.remedy}")


def _texts(row: pd.Series) -> list[str]:
    return [" ".join(str(cell).split()) for cell in row.dropna()]


def _worded_as_footers(rows: pd.DataFrame, is_filled: Flags) -> Iterator[int]:
    firsts, counts = is_filled.argmax(axis=1), is_filled.sum(axis=1)
    is_alone, has_gaps = counts == 1, counts < is_filled.any(axis=0).sum()
    totals = {gaps: re.compile(totals_pattern("\t", gaps)) for gaps in (False, True)}
    for column in np.unique(firsts):
        (numbers,) = (firsts == column).nonzero()
        for number, cell in zip(numbers, rows.iloc[numbers, column], strict=True):
            if not isinstance(cell, str):
                continue
            is_note = column <= firsts[0] and is_alone[number] and re.match(NOTE, cell)
            fits = totals[has_gaps[number]].match
            is_total = fits(cell.strip()) and fits("\t".join(_texts(rows.iloc[number])))
            if is_note or (is_total and (has_gaps[number] or _is_only(cell, rows.iloc[:, column]))):
                yield number


def _is_only(cell: object, column: pd.Series) -> bool:
    """A label that other rows have too is one of the column's values."""
    return bool(column.isin([cell]).sum() == 1)


def _ends_in_lone_text(rows: pd.DataFrame, counts: NDArray[np.int_]) -> bool:
    """Whether the last row has a text that no other has, and is the only row with just one cell."""
    column, cell = next(rows.iloc[-1].dropna().items())
    is_lone = counts[-1] == 1 and (counts == 1).sum() == 1 and counts.max() > 2
    return bool(is_lone and isinstance(cell, str) and _is_only(cell, rows[column]))


def _ends_in_notes(counts: NDArray[np.int_]) -> bool:
    """Whether the rows below the last empty one have a single cell, or fewer than all above it."""
    gap = max((counts == 0).nonzero()[0], default=0)
    above = counts[:gap][counts[:gap] > 0]
    return bool(len(above) and counts[gap:].max() < max(2, above.min()))


def _legend_rows(rows: pd.DataFrame, counts: NDArray[np.int_]) -> Iterator[pd.Series]:
    """The short last rows that define a code in one cell, or a column's codes in pairs of cells."""
    (long_rows,) = (counts > (3 if rows.shape[1] > 3 else 2)).nonzero()
    start = max(len(rows) - LAST_ROWS, long_rows[-1] + 1 if len(long_rows) else len(rows) // 2)
    is_apart = counts[:start].all() and not counts[start:].all()
    start += int(counts[start:].argmin()) if is_apart else 0
    if start == len(rows):
        return
    people = rows.iloc[:start].sample(min(start, COMPARED_ROWS), random_state=0)
    above, end = (
        part.astype(object).map(lambda cell: str(cell).strip().removesuffix(".0"), "ignore")
        for part in (people, rows.iloc[start:])
    )
    by_code = {}
    for _, row in end.iterrows():
        cells = [(cell, above[at]) for at, cell in row.dropna().items() if cell != "="]
        if cells and all(_is_definition(*each) for each in cells):
            yield row
        if len(cells) < 2:
            continue
        (code, own), (meaning, beside) = cells[-2:]
        is_new_word = _is_word(meaning) and not beside.isin([meaning]).any()
        is_misplaced = is_apart or own.isin([code]).sum() < 2
        if is_new_word and is_misplaced and not (_fits(code, own) and _fits(meaning, beside)):
            by_code[code] = row
    for _, column in above.items() if len(by_code) > 1 else ():
        values = set(column.dropna())
        explained = [row for code, row in by_code.items() if code in values]
        if len(explained) >= max(2, len(values) / 2):
            yield from explained


def _is_definition(cell: str, column: pd.Series) -> bool:
    """Whether a cell is like `M = male`, and not one of a column of answers that are written so."""
    return bool(_DEFINITION.match(cell)) and not any(map(_DEFINITION.match, column.dropna()))


def _fits(cell: str, column: pd.Series) -> bool:
    """Whether a cell could be a person's: a value that people share, or a new name among names."""
    values = column.dropna()
    if values.isin([cell]).any():
        return not values.is_unique
    return 2 * values.nunique() > len(values) and _is_word(cell) == _is_word(values.iloc[0])


def _is_word(cell: object) -> bool:
    return isinstance(cell, str) and bool(_LETTER.search(cell)) and not looks_like_number(cell)


def _says_something(cell: object) -> bool:
    return bool(re.search(r"\w", str(cell))) and str(cell).lower() not in MISSING_MARKS


def _ends_in_sums(rows: pd.DataFrame, is_whole: bool) -> bool:
    """Whether the last row adds up columns, and has no text but a label of its own.

    A row that is all numbers could be a person's, so it must add up twice as many cells.
    """
    above = rows.iloc[:-1]
    last = {at: cell for at, cell in rows.iloc[-1].dropna().items() if _says_something(cell)}
    labels = [at for at, cell in last.items() if _is_word(cell)]
    if len(labels) > 1 or any(above[at].isin([last[at]]).any() for at in labels):
        return False
    is_unlike_a_person = bool(labels) or len(last) < rows.shape[1]
    addends = sum(_addends(rows[at], is_whole) for at in last if at not in labels)
    return addends >= MIN_ADDENDS * (1 if is_unlike_a_person else 2)


def _addends(column: pd.Series, is_whole: bool) -> int:
    """How many cells add up to the column's last one, or 0 if it is not their sum."""
    for cells in (column.iloc[-LAST_ROWS:], column):  # the last few rule out most columns
        texts = without_units(pa.chunked_array([list(map(str, cells))], pa.string()))
        numbers = numbers_in(texts, likely_decimal(texts))
        above, total = numbers[:-1], numbers[-1]
        is_exceeded = (above > total).any() and not (above < 0).any()
        if not total > 0 or is_exceeded or total in range(2, 10):  # 1 + 1 + 1 = 3 may be chance
            return 0
    count = int((above > 0).sum())
    if not is_whole:
        return count if count >= MIN_END_ADDENDS and total >= np.nansum(abs(above)) else 0
    is_sum = isclose(total, np.nansum(above), rel_tol=1e-5)  # an export may round its cells
    return count if is_sum and count >= MIN_ADDENDS else 0
