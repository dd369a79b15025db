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
from leakgauge.tables import odd_lines
from leakgauge.tables.assembly import TablePart
from leakgauge.tables.formats import frames
from leakgauge.tables.schema import ReadOptions, Schema, normalized_heading, quoted, shell_option
from leakgauge.tables.table import empty_table
from leakgauge.tables.text import text_tables
from leakgauge.tables.text.file_start import MAX_START_ROWS
from leakgauge.tables.text.layout_detection import layout_of_rows

MAX_BYTES = 50 << 20
SMALLEST_ROUNDED = 1e15  # a spreadsheet keeps 15 digits of a number

Row = list[Any]


def read(
    spark: SparkSession, content: bytes, schema: Schema, options: ReadOptions, source: str
) -> TablePart:
    """Read one sheet, whose header is found like a text file's.

    Empty cells and errors are missing.
    """
    try:
        sheet = _chosen_sheet(content, schema, options.sheet, source)
        rows = sheet.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(
            f"{source} cannot be read as a workbook ({error}). Save it again without a password, "
            "or as CSV."
        ) from error
    lines = list(map(_csv_line, rows[:MAX_START_ROWS]))
    csv_options = replace(options, delimiter=",", escape=None)
    layout = layout_of_rows(lines, len(rows) <= MAX_START_ROWS, schema, csv_options, source)
    if layout is None:
        raise empty_table(source, "is empty", schema)
    text_tables.require_rows([layout], schema, source)
    selection = text_tables.select_columns(layout, schema, options, source)

    first_row = min(layout.sample, default=len(rows))
    _fill_merged(rows, sheet, first_row)
    cells = [list(map(_cell_value, row)) for row in rows[first_row:]]
    data = pd.DataFrame(cells, columns=range(layout.width), dtype=object)
    part = frames.part_from_rows(spark, selection, data, options)
    doubts, warnings = list(text_tables.doubts_about(layout, selection, options)), list[str]()
    if empty := [
        position
        for position in selection.wanted
        if layout.headings[position] and data[position].isna().all()
    ]:
        is_needed = not set(empty).isdisjoint(selection.positions.values())
        headings = quoted([layout.headings[position] for position in empty])
        (doubts if is_needed else warnings).append(
            f"In --{schema.name}, every cell of {headings} is empty, so the audit may lack data. "
            "If the cells hold formulas, open the workbook in a spreadsheet program and save it, "
            "which stores their results. Otherwise leave such a column out."
        )
    skipped = [*odd_lines.above_rows(layout), *part.skipped]
    return replace(part, doubts=doubts, other_warnings=warnings, skipped=skipped)


def _chosen_sheet(content: bytes, schema: Schema, wanted: str | None, source: str) -> CalamineSheet:
    book = load_workbook(io.BytesIO(content))
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        filled = [name for name in names if book.get_sheet_by_name(name).height]
        if len(filled) > 1:
            raise InputError(
                f"{source} has the sheets {quoted(filled)}. Name one, such as with "
                f"{shell_option('--sheet', f'{schema.name}={filled[0]}', is_list=False)}."
            )
        return book.get_sheet_by_name((filled or book.sheet_names)[0])
    known = {str(number): name for number, name in enumerate(names, 1)}
    known |= {normalized_heading(name): name for name in names}
    if normalized_heading(wanted) not in known:
        raise InputError(
            f"{source} has no sheet {wanted!r}; --sheet takes one of {quoted(names)}, or its "
            "position from 1"
        )
    return book.get_sheet_by_name(known[normalized_heading(wanted)])


def _fill_merged(rows: Sequence[Row], sheet: CalamineSheet, first_row: int) -> None:
    """Copy the value of a cell that is merged over several rows into each of those rows."""
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        if first_row <= top < len(rows) and column < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[column] = rows[top][column]


def _cell_value(cell: Any) -> Any:
    """A cell's value, with whole numbers as integers and None for an empty cell.

    A number so long that the spreadsheet has rounded it is written as 1.23E+18, which the checks
    then refuse as an id.
    """
    if isinstance(cell, float) and cell.is_integer():
        return int(cell) if abs(cell) < SMALLEST_ROUNDED else f"{cell:.14E}"
    return None if cell == "" else cell


def _csv_line(row: Row) -> str:
    texts = ("" if cell == "" else " ".join(str(_cell_value(cell)).split()) for cell in row)
    return ",".join('"{}"'.format(text.replace('"', '""')) for text in texts)
