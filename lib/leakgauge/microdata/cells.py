"""When two cells of a user's table count as equal.

A missing cell equals other missing cells and nothing else. In a column that holds only numbers,
3, 3.0 and 3e0 are equal. Leading zeros mark a code, so a column with 007 is compared as text.
So are ids, unless all are whole numbers: 1.1 and 1.10 are two people, while 1 and 1.0 are one.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from leakgauge.engines.choice import engine_for
from leakgauge.engines.engine import Batch, Engine, SavedTable, numbers
from leakgauge.engines.tables import Tables, by_keys, distinct_texts, parts_for
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.table import Table

MISSING = ""
SUPPRESSED = "*"

LEADING_ZEROS = r"^0+(\d)"
_WHOLE = r"^(0|-?[1-9][0-9]*)$"
_NUMBER = r"^[+-]?((0|[1-9]\d*)([.,]\d*)?|[.,]\d+)([eE][+-]?\d\d?)?$"
_GROUPED = r"^[+-]?[1-9]\d{0,2},\d{3}$"  # 1,234 could be thousands or decimals
_WHOLE_AS_FLOAT = r"^(0|-?[1-9][0-9]{0,14})\.0+$"
_LONGEST_NUMBER = 100  # characters; a longer one is a code, and may be past a float's range
# What a column holds. Each kind includes those before it, so a column has its batches' highest.
_EMPTY, _WHOLE_NUMBERS, _WHOLE_FLOATS, _NUMBERS, _TEXT = range(5)


@dataclass(frozen=True)
class TidyTable:
    """A table in which cells that count as equal have the same text, and missing ones are ""."""

    saved: SavedTable  # as it was read
    batches: Tables
    numbers: frozenset[str]  # the columns that hold numbers
    respelled: list[str]  # those of them whose cells were given one spelling

    @property
    def rows(self) -> int:
        return self.saved.count


def tidy_tables(
    tables: Sequence[Table],
    workspace: Workspace,
    without_zeros: Collection[str] = (),
    codes: Collection[str] = (),
) -> tuple[Engine, list[TidyTable]]:
    """Load tables and tidy their cells, on the engine that suits their size.

    Columns of the same name are tidied alike in all the tables, so that they can be matched. Those
    in `without_zeros` lose their leading zeros, and those in `codes` are never taken for numbers.
    Weights, and columns that are only copied to an output, stay as they were read.
    """
    compared = {
        column.name for table in tables for column in table.schema.columns if column.kind == "text"
    }
    saved = [table.save(workspace) for table in tables]
    cells = sum(rows.count * len(rows.frame.columns) for rows in saved)
    engine = engine_for(workspace, sum(rows.count for rows in saved), cells)

    def cells_of(batch: Batch, name: str) -> pa.ChunkedArray:
        cells = batch.table[name]
        return (
            pc.replace_substring_regex(cells, LEADING_ZEROS, r"\1")
            if name in without_zeros
            else cells
        )

    def kinds_in(batch: Batch) -> Counter[str]:
        names = compared.intersection(batch.table.column_names)
        return Counter({name: _kind(cells_of(batch, name)) for name in names})

    def tidy(batch: Batch) -> pa.Table:
        columns = {name: batch.table[name] for name in batch.table.column_names}
        for name in compared.intersection(columns):
            columns[name] = cells_of(batch, name).fill_null(MISSING)
        rewritten = {
            name: respell(columns[name], _one_spelling) for name in respelled if name in columns
        }
        return pa.table(columns | rewritten)

    with engine.stage("find the columns of numbers") as stage:
        # Of two counters, | keeps the larger count: here, the wider kind.
        kinds = stage.reduce(kinds_in, lambda first, second: first | second, saved)
        ids = {column.name for table in tables for column in table.schema.columns if column.is_id}
        number_columns = frozenset(
            name
            for name in kinds
            if _EMPTY < kinds[name] <= (_WHOLE_FLOATS if name in ids else _NUMBERS)
        ).difference(codes)
        respelled = [name for name in sorted(number_columns) if kinds[name] > _WHOLE_NUMBERS]
        return engine, [
            TidyTable(rows, stage.map(tidy, [rows]), number_columns, respelled) for rows in saved
        ]


def merged_spellings(engine: Engine, table: TidyTable, names: Sequence[str]) -> Counter[str]:
    """For each column, how many spellings were merged into another, as 3.0 is into 3."""
    names = [name for name in names if name in table.respelled]
    parts = parts_for(table.rows)

    def send(batch: Batch) -> Iterator[tuple[int, tuple[str, pa.Table]]]:
        for name in names:
            typed = pa.chunked_array([batch.table[name].drop_null().unique()])
            pairs = pa.table({"typed": typed, "tidy": respell(typed, _one_spelling)})
            yield from ((part, (name, piece)) for part, piece in by_keys(pairs, ["tidy"], parts))

    def count(_: int, received: list[tuple[str, pa.Table]]) -> Counter[str]:
        merged: Counter[str] = Counter()
        for name in {name for name, _ in received}:
            pairs = pa.concat_tables(piece for column, piece in received if column == name)
            merged[name] = len(pairs["typed"].unique()) - len(pairs["tidy"].unique())
        return merged

    if not names:
        return Counter()
    return sum(engine.ask(count, numbers(parts), engine.send(send, [table.saved])), Counter())


def _kind(cells: pa.ChunkedArray) -> int:
    texts = cells.drop_null().unique()
    texts = texts.filter(pc.not_equal(texts, SUPPRESSED))

    def matching(pattern: str) -> int:
        return int(pc.match_substring_regex(texts, pattern).true_count)

    if not len(texts):
        return _EMPTY
    if pc.max(pc.binary_length(texts)).as_py() > _LONGEST_NUMBER:
        return _TEXT
    if (whole := matching(_WHOLE)) == len(texts):
        return _WHOLE_NUMBERS
    if whole + matching(_WHOLE_AS_FLOAT) == len(texts):
        return _WHOLE_FLOATS
    return _NUMBERS if matching(_NUMBER) == len(texts) and not matching(_GROUPED) else _TEXT


def _one_spelling(text: str) -> str:
    if text in (MISSING, SUPPRESSED) or re.fullmatch(_WHOLE, text):
        return text
    number = float(text.replace(",", "."))
    return str(int(number)) if number.is_integer() and abs(number) < 2**53 else repr(number)


def number_spelling(text: str) -> str:
    """The one spelling that a column of numbers would give this text. Others stay as they are."""
    return _one_spelling(text) if re.fullmatch(_NUMBER, text, re.ASCII) else text


def respell(cells: pa.ChunkedArray, change: Callable[[str], str]) -> pa.ChunkedArray:
    """Apply `change` to every cell, calling it once for each distinct text."""
    texts, places = distinct_texts(cells)
    return pa.chunked_array([pa.array(map(change, texts.to_pylist()), pa.string()).take(places)])


def is_known(cells: pa.ChunkedArray) -> NDArray[np.bool_]:
    """Whether each cell is neither missing nor suppressed."""
    return ~np.asarray(pc.is_in(cells, pa.array([MISSING, SUPPRESSED])))


def as_numbers(cells: pa.ChunkedArray) -> NDArray[np.float64]:
    """The cells of a tidy column of numbers as floats; NaN where missing or suppressed."""
    return np.asarray(pc.if_else(is_known(cells), cells, "nan").cast(pa.float64()))


def output_heading(heading: str, our_columns: Sequence[str]) -> str:
    """A user's heading for an output table, with a prefix if one of our columns has that name."""
    return f"table_{heading}" if heading.casefold() in our_columns else heading


def output_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Tidy cells for an output table, where a missing one is null again."""
    return pc.if_else(pc.equal(cells, MISSING), None, cells)
