"""A table in one sheet of a workbook, whose header is found like a text file's."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
from xlrd import cellname

from leakgauge.caveats import Caveat, doubt, warning
from leakgauge.errors import InputError
from leakgauge.sentences import counted, quoted
from leakgauge.tables import odd_lines
from leakgauge.tables.columns import ColumnSelection
from leakgauge.tables.files import TableFiles
from leakgauge.tables.frames import duration_text, part_from_rows
from leakgauge.tables.layout import MAX_START_ROWS, find_layout, require_rows
from leakgauge.tables.schema import Reading
from leakgauge.tables.sheets import Sheet, load_sheet
from leakgauge.tables.table import TablePart

SMALLEST_ROUNDED = 1e15  # a spreadsheet keeps 15 digits of a number

_ODS_DURATION = re.compile(r"(-?)PT(\d+)H(\d\d)M(\d\d(?:\.\d+)?)S")


def read(files: TableFiles, reading: Reading) -> list[TablePart]:
    """Empty cells and errors are missing."""
    sheet = load_sheet(files.content(), reading.options.sheet, reading.schema.name, reading.source)
    rows = sheet.rows
    as_csv = replace(reading, options=replace(reading.options, delimiter=",", escape=None))
    lines = list(map(_csv_line, rows[:MAX_START_ROWS]))
    (layout,) = require_rows([find_layout(lines, len(rows) <= MAX_START_ROWS, as_csv)], reading)

    selection, first_row = layout.selection, min(layout.sample, default=len(rows))
    caveats = list(_check_hidden(sheet, selection, first_row))
    _check_lost_dates(sheet, selection, first_row)
    _fill_merged(sheet, first_row)
    cells = [list(map(_cell_value, row)) for row in rows[first_row:]]
    numbers = range(first_row + 1, len(rows) + 1)
    data = pd.DataFrame(cells, numbers, range(layout.width), dtype=object)
    data, notes = odd_lines.split_off_notes(data) if reading.schema.of_people else (data, [])
    part = part_from_rows(files.spark, layout, data)
    caveats += _empty_column_caveats(data, selection)
    return [replace(part, caveats=caveats, skipped={odd_lines.NOTE_BELOW: notes, **part.skipped})]


def _empty_column_caveats(data: pd.DataFrame, selection: ColumnSelection) -> Iterator[Caveat]:
    named = [position for position in selection.wanted if selection.headings[position]]
    if empty := [position for position in named if data[position].isna().all()]:
        is_needed = not set(empty).isdisjoint(selection.positions.values())
        headings = quoted([selection.headings[position] for position in empty])
        yield (doubt if is_needed else warning)(
            f"In --{selection.schema.name}, every cell of {headings} is empty, so the audit may "
            "lack data. If the cells hold formulas, open the workbook in a spreadsheet program and "
            "save it, which stores their results. Otherwise leave such a column out."
        )


def _check_lost_dates(sheet: Sheet, selection: ColumnSelection, first_row: int) -> None:
    """In a column that is only attacked, each gets a text of its own, so that none seem equal."""
    wanted, source = {*selection.parsed, *selection.copied}, selection.reading.source
    if selection.schema.may_be_published and not selection.schema.copies_others:
        wanted |= set(selection.further)
    for row, column in sheet.lost_dates:
        sheet.rows[row][column] = f"a date before 1900 in {cellname(row, column)}"
        if row >= first_row and column in wanted:
            raise InputError(
                f"cell {cellname(row, column)} of {source} holds a date before 1900 or a negative "
                "time, which cannot be read from a file of Excel. Save the sheet as CSV or .ods."
            )


def _check_hidden(sheet: Sheet, selection: ColumnSelection, first_row: int) -> Iterator[Caveat]:
    """Refuse what is hidden if a job could publish it unasked. An audit reads it, and says so."""
    rows = [row + 1 for row in sheet.hidden_rows if row >= first_row]
    unasked = {*selection.attributes, *selection.copied}.difference(selection.positions.values())
    columns = [selection.display_name(n) for n in sheet.hidden_columns if n in unasked]
    # A job that copies columns reads those that it leaves out as further ones.
    others = selection.copied if selection.schema.copies_others else selection.further
    wanted = {*selection.parsed, *others}
    cells = [at for at in sheet.hidden_cells if at[0] >= first_row and at[1] in wanted]
    faults = []
    if cells:
        hidden = f"{counted(len(cells), 'cell')} (from {cellname(*cells[0])}) by a format like ;;;"
        if selection.schema.may_be_published:
            faults.append(hidden)
        else:
            yield warning(
                f"--{selection.schema.name} hides {hidden}. The job read such cells like any "
                "other, as whoever has the file can. If they will be published empty, clear them."
            )
    if rows and selection.schema.may_be_published:
        faults.append(f"{counted(len(rows), 'row')} (from row {rows[0]})")
    if columns:
        faults.append(f"{counted(len(columns), 'column')} ({quoted(columns)})")
    if faults:
        by_option = (columns or cells) and selection.schema.copies_others
        raise InputError(
            f"{selection.reading.source} hides {' and '.join(faults)}. What is hidden or filtered "
            "out must not get into a release unseen, so show it or delete it."
            + (" A column can also be left out with --drop." if by_option else "")
        )
    if rows:
        yield warning(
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
    then refuse as an id. It keeps 15 digits, or more if another program stored more.
    """
    if isinstance(cell, float) and cell.is_integer():
        if abs(cell) < SMALLEST_ROUNDED:
            return int(cell)
        return np.format_float_scientific(cell, min_digits=14).upper()
    if isinstance(cell, timedelta):
        return duration_text(cell.total_seconds())
    if isinstance(cell, str) and (duration := _ODS_DURATION.fullmatch(cell)):
        return duration.expand(r"\1\2:\3:\4")
    return None if cell == "" else cell


def _csv_line(row: list[Any]) -> str:
    texts = ("" if cell == "" else " ".join(str(_cell_value(cell)).split()) for cell in row)
    return ",".join('"{}"'.format(text.replace('"', '""')) for text in texts)
