"""One sheet of a workbook, which the driver reads whole."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession
from xlrd import cellname

from leakgauge.errors import InputError
from leakgauge.sentences import counted
from leakgauge.tables import footers, odd_lines
from leakgauge.tables.assembly import TablePart
from leakgauge.tables.columns.selection import ColumnSelection
from leakgauge.tables.formats import frames
from leakgauge.tables.formats.sheets import Sheet, load_sheet
from leakgauge.tables.formats.times import duration_text
from leakgauge.tables.schema import ReadOptions, Schema, quoted
from leakgauge.tables.table import empty_table
from leakgauge.tables.text import text_tables
from leakgauge.tables.text.file_start import MAX_START_ROWS
from leakgauge.tables.text.layout_detection import layout_of_rows

MAX_BYTES = 50 << 20
SMALLEST_ROUNDED = 1e15  # a spreadsheet keeps 15 digits of a number

_ODS_DURATION = re.compile(r"(-?)PT(\d+)H(\d\d)M(\d\d(?:\.\d+)?)S")

Row = list[Any]


def read(
    spark: SparkSession, content: bytes, schema: Schema, options: ReadOptions, source: str
) -> TablePart:
    """Read one sheet, whose header is found like a text file's.

    Empty cells and errors are missing.
    """
    sheet = load_sheet(content, options.sheet, schema.name, source)
    rows = sheet.rows
    lines = list(map(_csv_line, rows[:MAX_START_ROWS]))
    csv_options = replace(options, delimiter=",", escape=None)
    layout = layout_of_rows(lines, len(rows) <= MAX_START_ROWS, schema, csv_options, source)
    if layout is None:
        raise empty_table(source, "is empty", schema)
    text_tables.require_rows([layout], schema, source)
    selection = text_tables.select_columns(layout, schema, options, source)

    first_row = min(layout.sample, default=len(rows))
    warnings = list(_check_hidden(sheet, selection, first_row, source))
    _refuse_lost_dates(sheet, selection, first_row, source)
    _fill_merged(sheet, first_row)
    cells = [list(map(_cell_value, row)) for row in rows[first_row:]]
    numbers = range(first_row + 1, len(rows) + 1)
    data = pd.DataFrame(cells, numbers, range(layout.width), dtype=object)
    notes: list[str] = []
    if schema.of_people:
        data, notes = footers.split_off_notes(data)
        footers.check(data, source)
    part = frames.part_from_rows(spark, selection, data, options)
    doubts = list(text_tables.doubts_about(layout, selection, options))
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
    skipped = [*odd_lines.above_rows(layout), (odd_lines.NOTE_BELOW, notes), *part.skipped]
    return replace(part, doubts=doubts, other_warnings=warnings, skipped=skipped)


def _refuse_lost_dates(
    sheet: Sheet, selection: ColumnSelection, first_row: int, source: str
) -> None:
    wanted = set(selection.wanted)
    for row, column in sheet.lost_dates:
        if row >= first_row and column in wanted:
            raise InputError(
                f"cell {cellname(row, column)} of {source} holds a date before 1900 or a negative "
                "time, which cannot be read from a file of Excel. Save the sheet as CSV or .ods."
            )


def _check_hidden(
    sheet: Sheet, selection: ColumnSelection, first_row: int, source: str
) -> Iterator[str]:
    """Refuse what is hidden if a job could publish it unasked. An audit reads it, and says so."""
    rows = [row + 1 for row in sheet.hidden_rows if row >= first_row]
    unasked = {*selection.wanted}.difference(selection.positions.values())
    columns = [selection.display_name(n) for n in sheet.hidden_columns if n in unasked]
    faults = []
    if rows and selection.schema.may_be_published:
        faults.append(f"{counted(len(rows), 'row')} (from row {rows[0]})")
    if columns:
        faults.append(f"{counted(len(columns), 'column')} ({quoted(columns)})")
    if faults:
        by_option = columns and selection.schema.copies_others
        raise InputError(
            f"{source} hides {' and '.join(faults)}. What is hidden or filtered out must not get "
            "into a release unseen, so show it or delete it."
            + (" A column can also be left out with --drop." if by_option else "")
        )
    if rows:
        yield (
            f"The job read {counted(len(rows), 'hidden row')} of --{selection.schema.name} like "
            "any other, as whoever has the file can. If only the visible rows will be published, "
            "the risk may be higher: delete the others."
        )


def _fill_merged(sheet: Sheet, first_row: int) -> None:
    """Copy the value of a cell that is merged over several rows into each of those rows."""
    rows = sheet.rows
    for (top, column), (bottom, _) in sheet.merged:
        if first_row <= top < len(rows) and column < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[column] = rows[top][column]


def _cell_value(cell: Any) -> Any:
    """A cell's value, with whole numbers as integers, durations as text, and None if empty.

    A number so long that the spreadsheet has rounded it is written as 1.23E+18, which the checks
    then refuse as an id.
    """
    if isinstance(cell, float) and cell.is_integer():
        return int(cell) if abs(cell) < SMALLEST_ROUNDED else _with_exponent(cell)
    if isinstance(cell, timedelta):
        return duration_text(cell.total_seconds())
    if isinstance(cell, str) and (duration := _ODS_DURATION.fullmatch(cell)):
        return duration.expand(r"\1\2:\3:\4")
    return None if cell == "" else cell


def _with_exponent(number: float) -> str:
    """With 15 digits, or more if another program than a spreadsheet stored more."""
    return np.format_float_scientific(number, min_digits=14).upper()


def _csv_line(row: Row) -> str:
    texts = ("" if cell == "" else " ".join(str(_cell_value(cell)).split()) for cell in row)
    return ",".join('"{}"'.format(text.replace('"', '""')) for text in texts)
