"""One sheet of a workbook, which the driver reads whole."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from pyspark.sql import SparkSession
from python_calamine import CalamineError, CalamineSheet, SheetTypeEnum, load_workbook

from leakgauge.errors import InputError
from leakgauge.tables import remarks
from leakgauge.tables.assembly import Piece
from leakgauge.tables.formats import frames
from leakgauge.tables.schema import ReadOptions, Schema, as_typed, plain, quoted
from leakgauge.tables.table import empty_table
from leakgauge.tables.text import text_tables
from leakgauge.tables.text.head import HEAD_ROWS
from leakgauge.tables.text.layout import layout_of_rows

MAX_BYTES = 50 << 20
LEAST_ROUNDED = 1e15  # a spreadsheet keeps 15 digits of a number

Row = list[Any]


def read(
    spark: SparkSession, content: bytes, schema: Schema, options: ReadOptions, source: str
) -> Piece:
    """Its header is found as that of a text file is. Empty cells and errors are missing."""
    try:
        sheet = _chosen_sheet(content, schema, options.sheet, source)
        rows = sheet.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(
            f"{source} cannot be read as a workbook ({error}). Save it again without a password, "
            "or as CSV."
        ) from error
    lines = list(map(_line, rows[:HEAD_ROWS]))
    as_text = replace(options, delimiter=",", escape=None)
    layout = layout_of_rows(lines, len(rows) <= HEAD_ROWS, schema, as_text, source)
    if layout is None:
        raise empty_table(source, "is empty", schema)
    text_tables.require_rows([layout], schema, source)
    selection = text_tables.select(layout, schema, options, source)

    first = min(layout.sample, default=len(rows))
    _fill_merged(rows, sheet, first)
    cells = [list(map(_value, row)) for row in rows[first:]]
    below = pd.DataFrame(cells, columns=range(layout.width), dtype=object)
    piece = frames.of_rows(spark, selection, below, options)
    doubts, notes = list(text_tables.doubts_about(layout, selection, options)), list[str]()
    if empty := [at for at in selection.wanted if layout.headings[at] and below[at].isna().all()]:
        is_needed = not set(empty).isdisjoint(selection.positions.values())
        (doubts if is_needed else notes).append(
            f"In --{schema.name}, every cell of {quoted([layout.headings[at] for at in empty])} is "
            "empty. If they hold formulas, their results were not saved: open the workbook in a "
            "spreadsheet program, and save it. Otherwise leave such a column out."
        )
    skipped = [*remarks.above_rows(layout), *piece.skipped]
    return replace(piece, doubts=doubts, notes=notes, skipped=skipped)


def _chosen_sheet(content: bytes, schema: Schema, wanted: str | None, source: str) -> CalamineSheet:
    book = load_workbook(io.BytesIO(content))
    names = [own.name for own in book.sheets_metadata if own.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        filled = [name for name in names if book.get_sheet_by_name(name).height]
        if len(filled) > 1:
            raise InputError(
                f"{source} has the sheets {quoted(filled)}. Name one, such as with "
                f"{as_typed('--sheet', f'{schema.name}={filled[0]}', is_list=False)}."
            )
        return book.get_sheet_by_name((filled or book.sheet_names)[0])
    known = {str(at): name for at, name in enumerate(names, 1)} | {plain(own): own for own in names}
    if plain(wanted) not in known:
        raise InputError(
            f"{source} has no sheet {wanted!r}; --sheet takes one of {quoted(names)}, or its "
            "position from 1"
        )
    return book.get_sheet_by_name(known[plain(wanted)])


def _fill_merged(rows: Sequence[Row], sheet: CalamineSheet, first: int) -> None:
    """A cell that is merged over several rows holds for each of them."""
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        if first <= top < len(rows) and column < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[column] = rows[top][column]


def _value(cell: Any) -> Any:
    """A number that was rounded is written as a spreadsheet shows it, and so is no id."""
    if isinstance(cell, float) and cell.is_integer():
        return int(cell) if abs(cell) < LEAST_ROUNDED else f"{cell:.14E}"
    return None if cell == "" else cell


def _line(row: Row) -> str:
    texts = ("" if cell == "" else " ".join(str(_value(cell)).split()) for cell in row)
    return ",".join('"{}"'.format(text.replace('"', '""')) for text in texts)
