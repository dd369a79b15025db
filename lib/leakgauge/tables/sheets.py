"""Loading one sheet of a workbook, in a process of its own whose memory is watched.

Calamine sets memory aside for every cell up to the farthest filled one, and copies a shared text
into each cell that uses it. So a tiny file can take all the memory, and no option prevents that.

Calamine does not tell which rows, columns and cells are hidden either, so this file's second half
looks that up: through xlrd and pyxlsb, and in the XML of .xlsx and .ods. openpyxl and odfpy tell it
only after building an object for every cell of every sheet, which is slow and passes the limit.
"""

from __future__ import annotations

import io
import os
import pickle
import posixpath
import re
import struct
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import time
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

import psutil
import pyxlsb
import xlrd
from python_calamine import CalamineSheet, SheetTypeEnum, SheetVisibleEnum, load_workbook

from leakgauge.errors import InputError
from leakgauge.sentences import quoted, shell_option
from leakgauge.tables.schema import normalized_heading

BASE_MEMORY = 1 << 30
MEMORY_PER_BYTE = 30  # of the file
# A sheet that spans more cells than the first of these may have only so many for each filled one.
FEW_CELLS, CELLS_PER_FILLED = 2_000_000, 50

_STRAY_CELLS = "Delete any cells far outside the table, or save the table as CSV."
_SERVE = f"from {__name__} import serve; serve()"
_TRUE = ("1", "true")
_MAY_HIDE = rb"""h(?:idden\s*=\s*.[1t]|t?\s*=\s*.0[.0]*["'])"""  # hidden, or no height or width
_HIDING_FORMAT = re.compile(r'[\s"]*;[\s";]*@?')  # a number format such as ;;;
_XLSB_MERGED_CELL, _XLSB_FORMAT = 0x01B0, 0x002C

Place = tuple[int, int]  # a cell's row and column, from 0


@dataclass(frozen=True)
class Sheet:
    """Rows and columns count from 0, and an empty cell is an empty text."""

    rows: list[list[Any]]
    merged: list[tuple[Place, Place]]  # first and last cells
    hidden_rows: list[int]  # those that hold something
    hidden_columns: list[int]
    hidden_cells: list[Place]  # filled ones whose number format shows nothing; not known of .ods
    lost_dates: list[Place]  # the cells of which only the time of day is known


def load_sheet(content: bytes, wanted: str | None, table: str, source: str) -> Sheet:
    """The sheet that --sheet names, or else the only one that holds something."""
    limit = BASE_MEMORY + MEMORY_PER_BYTE * len(content)
    child = subprocess.Popen(
        [sys.executable, "-P", "-c", _SERVE],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(child.communicate, pickle.dumps((content, wanted, table, source)))
        try:
            with suppress(psutil.NoSuchProcess):
                while wait([answer], 0.02).not_done:
                    if psutil.Process(child.pid).memory_info().rss > limit:
                        break
        finally:
            child.kill()
    output, errors = answer.result()
    if child.returncode < 0 or re.search(b"MemoryError|Cell limit", errors):
        raise InputError(
            f"{source} needs more memory than a workbook of its size may take ({limit >> 20:,} "
            "MB). On one of its sheets, a stray cell lies far from the others, or a long text "
            f"fills many cells. {_STRAY_CELLS}"
        )
    if child.returncode:
        reason = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(
            f"{source} cannot be read as a workbook ({reason}). Save it again without a password, "
            "or as CSV."
        )
    result: Sheet | str = pickle.loads(output)
    if isinstance(result, str):
        raise InputError(result)
    return result


def serve() -> None:
    """The other process's work: it answers with the sheet, or with the reason to refuse it."""
    result: Sheet | str
    try:
        result = _load(*pickle.load(sys.stdin.buffer))
    except InputError as error:
        result = str(error)
    pickle.dump(result, sys.stdout.buffer)


def _load(content: bytes, wanted: str | None, table: str, source: str) -> Sheet:
    sheet = _chosen_sheet(content, wanted, table, source)
    rows = sheet.to_python(skip_empty_area=False)
    name, merged = sheet.name, sheet.merged_cell_ranges
    del sheet
    width = len(rows[0]) if rows else 0
    filled = [width - row.count("") for row in rows]
    if len(rows) * width > max(FEW_CELLS, CELLS_PER_FILLED * sum(filled)):
        last = xlrd.cellname(len(rows) - 1, width - 1)
        raise InputError(
            f"the sheet {name!r} of {source} reaches to {last}, "
            f"though only {sum(filled):,} of its cells are filled. {_STRAY_CELLS}"
        )
    marks = _marks_of(content, name, any(time in map(type, row) for row in rows))
    return Sheet(
        rows,
        merged or marks.merged,
        [row for span in marks.hidden_rows for row in span if row < len(rows) and filled[row]],
        [column for column in range(width) if any(column in s for s in marks.hidden_columns)],
        [
            (row, column)
            for row, column in marks.hidden_cells
            if row < len(rows) and column < width and rows[row][column] != ""
        ],
        sorted(
            (row, column)
            for row, column in marks.negative
            if row < len(rows) and column < width and isinstance(rows[row][column], time)
        ),
    )


def _chosen_sheet(content: bytes, wanted: str | None, table: str, source: str) -> CalamineSheet:
    book = load_workbook(io.BytesIO(content))
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        filled = names
        if len(names) > 1:
            filled = [name for name in names if book.get_sheet_by_name(name).height]
        if len(filled) > 1:
            raise InputError(
                f"{source} has the sheets {quoted(filled)}. Name one, such as with "
                f"{shell_option('--sheet', f'{table}={filled[0]}', is_list=False)}."
            )
        hidden = [s.name for s in book.sheets_metadata if s.visible != SheetVisibleEnum.Visible]
        if filled and filled[0] in hidden:
            raise InputError(
                f"the only sheet of {source} that holds something, {filled[0]!r}, is hidden. If "
                "you mean that one, show it or name it with --sheet."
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


@dataclass
class SheetMarks:
    """What a workbook says about a sheet that calamine leaves out."""

    merged: list[tuple[Place, Place]] = field(default_factory=list)  # first and last cells
    hidden_rows: list[range] = field(default_factory=list)
    hidden_columns: list[range] = field(default_factory=list)
    # Of a negative number that is formatted as a date, calamine gives only the time of day.
    negative: set[Place] = field(default_factory=set)
    hidden_cells: list[Place] = field(default_factory=list)


def _marks_of(content: bytes, sheet: str, has_times: bool) -> SheetMarks:
    """The marks of one sheet. Merged cells are listed only where calamine does not list them.

    Negative numbers matter only if the sheet `has_times` of day.
    """
    if content.startswith(b"\xd0\xcf"):
        return _of_xls(content, sheet)
    archive = ZipFile(io.BytesIO(content))
    if "content.xml" in archive.namelist():
        return _of_ods(archive, sheet)
    is_binary = "xl/workbook.bin" in map(str.lower, archive.namelist())
    return _of_xlsb(archive, sheet) if is_binary else _of_xlsx(archive, sheet, has_times)


def _of_xls(content: bytes, name: str) -> SheetMarks:
    book = xlrd.open_workbook(
        file_contents=content,
        logfile=io.StringIO(),
        formatting_info=True,
        on_demand=True,
        ragged_rows=True,
        ignore_workbook_corruption=True,
    )
    sheet = book.sheet_by_name(name)
    rows = [range(n, n + 1) for n, row in sheet.rowinfo_map.items() if row.hidden or not row.height]
    columns = [range(n, n + 1) for n, c in sheet.colinfo_map.items() if c.hidden or not c.width]
    negative = {
        (row, column)
        for row in range(sheet.nrows)
        for column, value in enumerate(sheet.row_values(row))
        if isinstance(value, float) and value < 0
    }
    codes = {key: each.format_str or "" for key, each in book.format_map.items()}
    hiding = _hiding_styles(codes, [style.format_key for style in book.xf_list])
    cells = [
        (row, column)
        for row in range(sheet.nrows if hiding else 0)
        for column in range(sheet.row_len(row))
        if sheet.cell_xf_index(row, column) in hiding
    ]
    return SheetMarks([], rows, columns, negative, cells)


def _hiding_styles(codes: dict[int, str], formats: list[int]) -> set[int]:
    """The styles that show no value, given each number format's code and each style's format."""
    return {n for n, key in enumerate(formats) if _HIDING_FORMAT.fullmatch(codes.get(key, ""))}


def _xlsx_hiding_styles(archive: ZipFile) -> set[int]:
    with suppress(StopIteration):  # a workbook may have no styles
        styles = ElementTree.parse(archive.open(_part(archive, "styles.xml")))
        codes = styles.iterfind("{*}numFmts/{*}numFmt")
        return _hiding_styles(
            {int(each.get("numFmtId", 0)): each.get("formatCode", "") for each in codes},
            [int(each.get("numFmtId", 0)) for each in styles.iterfind("{*}cellXfs/{*}xf")],
        )
    return set()


def _xlsb_hiding_styles(archive: ZipFile) -> set[int]:
    codes: dict[int, str] = {}
    formats: list[int] = []
    with suppress(StopIteration):
        reader = pyxlsb.BIFF12Reader(archive.open(_part(archive, "styles.bin")))
        reader.handlers = dict.fromkeys(
            (_XLSB_FORMAT, pyxlsb.biff12.XF, pyxlsb.biff12.CELLXFS), _Bytes()
        )
        for kind, record in reader:
            if kind == _XLSB_FORMAT:
                codes[int.from_bytes(record[:2], "little")] = record[6:].decode(
                    "utf-16le", "replace"
                )
            elif kind == pyxlsb.biff12.XF:
                formats.append(int.from_bytes(record[2:4], "little"))
            else:  # the cells' styles follow the named ones
                formats.clear()
    return _hiding_styles(codes, formats)


def _of_xlsx(archive: ZipFile, name: str, has_times: bool) -> SheetMarks:
    book = _part(archive, "workbook.xml")
    link = next(
        sheet["id"]
        for tag, sheet, _ in _elements(archive, book)
        if tag == "sheet" and sheet["name"] == name
    )
    marks, row, column, is_negative = SheetMarks(), 0, -1, False
    part, hiding = _linked_part(archive, book, link), _xlsx_hiding_styles(archive)
    # The pass below takes several times as long as calamine does, and few sheets need it.
    if not has_times and not hiding and not re.search(_MAY_HIDE, archive.read(part)):
        return marks
    for tag, attributes, text in _elements(archive, part):
        if tag == "v":
            is_negative = text.startswith("-")
        elif tag == "c":  # a cell or row without an address follows the one before it
            row, column = _place(attributes["r"]) if "r" in attributes else (row, column + 1)
            if is_negative:
                marks.negative.add((row, column))
            is_negative = False
            if int(attributes.get("s", 0)) in hiding:
                marks.hidden_cells.append((row, column))
        elif tag == "row":
            row = int(attributes.get("r", row + 1)) - 1
            if attributes.get("hidden") in _TRUE or float(attributes.get("ht", 1)) == 0:
                marks.hidden_rows.append(range(row, row + 1))
            row, column = row + 1, -1
        elif tag == "col" and (
            attributes.get("hidden") in _TRUE or float(attributes.get("width", 1)) == 0
        ):
            marks.hidden_columns.append(range(int(attributes["min"]) - 1, int(attributes["max"])))
    return marks


def _of_xlsb(archive: ZipFile, name: str) -> SheetMarks:
    book, records = _part(archive, "workbook.bin"), pyxlsb.biff12
    link = next(
        sheet.rId
        for kind, sheet in pyxlsb.BIFF12Reader(archive.open(book))
        if kind == records.SHEET and sheet.name == name
    )
    reader = pyxlsb.BIFF12Reader(io.BytesIO(archive.read(_linked_part(archive, book, link))))
    reader.handlers = reader.handlers | {
        records.ROW: _Fields("<I7xB"),
        records.COL: _Fields("<II8xB"),
        _XLSB_MERGED_CELL: _Fields("<4I"),
    }
    marks, row, hiding = SheetMarks(), 0, _xlsb_hiding_styles(archive)
    for kind, record in reader:
        if kind == records.ROW:
            row, flags = record
            if flags & 0x10:
                marks.hidden_rows.append(range(row, row + 1))
        elif kind == records.COL and record[2] & 1:
            marks.hidden_columns.append(range(record[0], record[1] + 1))
        elif kind == _XLSB_MERGED_CELL:
            marks.merged.append((record[0::2], record[1::2]))
        elif (value := getattr(record, "v", None)) is not None:
            if isinstance(value, float) and value < 0:
                marks.negative.add((row, record.c))
            if record.style & 0xFFFFFF in hiding:
                marks.hidden_cells.append((row, record.c))
    return marks


@dataclass
class _Fields:
    """A handler for pyxlsb that gives a record's first numbers."""

    layout: str

    def read(self, reader: Any, _: int, length: int) -> tuple[int, ...]:
        return struct.unpack_from(self.layout, reader.read(length))


class _Bytes:
    """A handler for pyxlsb that gives a whole record."""

    def read(self, reader: Any, _: int, length: int) -> bytes:
        return bytes(reader.read(length))


def _of_ods(archive: ZipFile, name: str) -> SheetMarks:
    marks, row, column, columns = SheetMarks(), 0, 0, 0
    for tag, attributes, _ in _elements(archive, "content.xml"):
        repeats = int(attributes.get("number-columns-repeated", 1))
        is_hidden = attributes.get("visibility", "visible") != "visible"
        if tag in ("table-cell", "covered-table-cell"):
            if (height := int(attributes.get("number-rows-spanned", 1))) > 1:
                marks.merged.append(((row, column), (row + height - 1, column)))
            column += repeats
        elif tag == "table-row":
            rows = range(row, row + int(attributes.get("number-rows-repeated", 1)))
            marks.hidden_rows += [rows] * is_hidden
            row, column = rows.stop, 0
        elif tag == "table-column":
            marks.hidden_columns += [range(columns, columns + repeats)] * is_hidden
            columns += repeats
        elif tag == "table" and "name" in attributes:
            if attributes["name"] == name:
                break
            marks, row, columns = SheetMarks(), 0, 0
    return marks


def _elements(archive: ZipFile, part: str) -> Iterator[tuple[str, dict[str, str], str]]:
    """Each XML element's name, attributes and text, after those of the elements within it."""
    for _, element in ElementTree.iterparse(archive.open(part)):
        attributes = {key.rpartition("}")[2]: value for key, value in element.items()}
        yield element.tag.rpartition("}")[2], attributes, element.text or ""
        element.clear()


def _part(archive: ZipFile, ending: str) -> str:
    return next(part for part in archive.namelist() if f"/{part}".lower().endswith(f"/{ending}"))


def _linked_part(archive: ZipFile, book: str, link: str) -> str:
    links = _elements(archive, _part(archive, f"{posixpath.basename(book).lower()}.rels"))
    target = next(found["Target"] for _, found, _ in links if found.get("Id") == link)
    return _part(archive, posixpath.normpath(target).strip("./").lower())


def _place(address: str) -> Place:
    letters, digits = re.findall(r"[A-Z]+|\d+", address.upper())
    column = 0
    for letter in letters:
        column = 26 * column + ord(letter) - ord("A") + 1
    return int(digits) - 1, column - 1
