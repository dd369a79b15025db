"""When two cells of a user's table count as equal.

A missing cell equals other missing cells and nothing else. In a column that holds only numbers,
3, 3.0 and 3e0 are equal. Leading zeros mark a code, so a column with 007 is compared as text.
So are ids, unless all are whole numbers: 1.1 and 1.10 are two people, while 1 and 1.0 are one.
A column in which a mark could group thousands is text, unless the decimal mark is known.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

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
_GROUPED = {  # by the decimal mark
    "point": r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$",
    "comma": r"^[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$",
}
_WHOLE_AS_FLOAT = r"^(0|-?[1-9][0-9]{0,14})\.0+$"
_LONGEST_NUMBER = 100  # characters; a longer one is a code, and may be past a float's range
# What a cell can be. A column is judged by the set of its cells' forms.
_WHOLE_NUMBER, _WHOLE_FLOAT, _WITH_POINT, _OTHER_NUMBER, _MAYBE_THOUSANDS, _TEXT = range(6)


@dataclass(frozen=True)
class TidyTable:
    """A table in which cells that count as equal have the same text, and missing ones are ""."""

    saved: SavedTable  # as it was read
    batches: Tables
    numbers: frozenset[str]  # the columns that hold numbers
    # Those of them whose cells were given one spelling, each with its decimal mark, if known.
    respelled: Mapping[str, str | None]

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

    decimals = {table.name: {name: table.decimal_of(name) for name in compared} for table in tables}

    def forms_in(batch: Batch) -> set[tuple[str, int]]:
        return {
            (name, form)
            for name in compared.intersection(batch.table.column_names)
            for form in _forms(cells_of(batch, name), decimals[batch.name][name])
        }

    def tidy(batch: Batch) -> pa.Table:
        columns = {name: batch.table[name] for name in batch.table.column_names}
        for name in compared.intersection(columns):
            columns[name] = cells_of(batch, name).fill_null(MISSING)
            if name in respelled:
                columns[name] = _spelt_as_numbers(columns[name], decimals[batch.name][name])
        return pa.table(columns)

    with engine.stage("find the columns of numbers") as stage:
        found = stage.reduce(forms_in, lambda first, second: first | second, saved)
        forms = {
            name: {form for form in range(_TEXT + 1) if (name, form) in found} for name in compared
        }
        ids = {column.name for table in tables for column in table.schema.columns if column.is_id}
        number_columns = frozenset(
            name for name in compared if _are_numbers(forms[name], name in ids)
        ).difference(codes)
        respelled = [name for name in sorted(number_columns) if forms[name] != {_WHOLE_NUMBER}]
        return engine, [
            TidyTable(
                rows,
                stage.map(tidy, [rows]),
                number_columns,
                {name: decimals[rows.name][name] for name in respelled},
            )
            for rows in saved
        ]


def merged_spellings(engine: Engine, table: TidyTable, names: Sequence[str]) -> Counter[str]:
    """For each column, how many spellings were merged into another, as 3.0 is into 3."""
    decimals = {name: table.respelled[name] for name in names if name in table.respelled}
    parts = parts_for(table.rows)

    def send(batch: Batch) -> Iterator[tuple[int, tuple[str, pa.Table]]]:
        for name, decimal in decimals.items():
            typed = pa.chunked_array([batch.table[name].drop_null().unique()])
            tidy = _spelt_as_numbers(typed, decimal)
            pairs = pa.table({"typed": typed, "tidy": tidy})
            yield from ((part, (name, piece)) for part, piece in by_keys(pairs, ["tidy"], parts))

    def count(_: int, received: list[tuple[str, pa.Table]]) -> Counter[str]:
        merged: Counter[str] = Counter()
        for name in {name for name, _ in received}:
            pairs = pa.concat_tables(piece for column, piece in received if column == name)
            merged[name] = len(pairs["typed"].unique()) - len(pairs["tidy"].unique())
        return merged

    if not decimals:
        return Counter()
    return sum(engine.ask(count, numbers(parts), engine.send(send, [table.saved])), Counter())


def _forms(cells: pa.ChunkedArray, decimal: str | None) -> Iterator[int]:
    texts = cells.drop_null().unique()
    texts = texts.filter(pc.not_equal(texts, SUPPRESSED))
    if len(texts) and pc.max(pc.binary_length(texts)).as_py() > _LONGEST_NUMBER:
        yield _TEXT
    grouped = [(_GROUPED[decimal], _OTHER_NUMBER)] if decimal else []
    patterns = [  # the first that fits a cell holds
        (_WHOLE, _WHOLE_NUMBER),
        *(
            grouped
            or [(_GROUPED["point"], _TEXT), (r"^[+-]?[1-9]\d{0,2}\.\d{3}$", _MAYBE_THOUSANDS)]
        ),
        (_WHOLE_AS_FLOAT, _WHOLE_FLOAT),
        (_NUMBER.replace("[.,]", r"\."), _WITH_POINT),
        (_NUMBER, _OTHER_NUMBER),
        ("", _TEXT),
    ]
    for pattern, form in patterns:
        fits = pc.match_substring_regex(texts, pattern)
        if fits.true_count:
            texts = texts.filter(pc.invert(fits))
            yield form


def _are_numbers(forms: set[int], are_ids: bool) -> bool:
    if not forms or max(forms) > (_WHOLE_FLOAT if are_ids else _MAYBE_THOUSANDS):
        return False
    # Beside 800 or 2,5 the cell 1.000 may be a thousand. Beside 2.5, or among its like, it is not.
    shows_point = bool(forms & {_WITH_POINT, _WHOLE_FLOAT}) or len(forms) == 1
    return _MAYBE_THOUSANDS not in forms or shows_point


def _spelt_as_numbers(cells: pa.ChunkedArray, decimal: str | None) -> pa.ChunkedArray:
    return respell(cells, partial(number_spelling, decimal=decimal))


def number_spelling(text: str, decimal: str | None = None) -> str:
    """The one spelling that a column of numbers would give this text. Others stay as they are."""
    if decimal and re.fullmatch(_GROUPED[decimal], text, re.ASCII):
        text = text.replace("." if decimal == "comma" else ",", "")
    if re.fullmatch(_WHOLE, text) or not re.fullmatch(_NUMBER, text, re.ASCII):
        return text
    number = float(text.replace(",", "."))
    return str(int(number)) if number.is_integer() and abs(number) < 2**53 else repr(number)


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
