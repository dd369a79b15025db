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
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import time
from types import SimpleNamespace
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
_MAY_HIDE = rb"""h(?:idden\s*=\s*.[1t]|t?\s*=\s*.0[.0]*["'])"""  # hidden, or no height or width
_HIDING_FORMAT = re.compile(r'[\s"]*;[\s";]*@?')  # a number format such as ;;;
_XLSB_MERGED_CELL, _XLSB_FORMAT = 0x01B0, 0x002C

Place = tuple[int, int]  # a cell's row and column, from 0


@dataclass
class Sheet:
    """Rows and columns count from 0, and an empty cell is an empty text."""

    rows: list[list[Any]]  # all equally long
    merged: list[tuple[Place, Place]] = field(default_factory=list)  # first and last cells
    hidden_rows: list[int] = field(default_factory=list)  # those that hold something
    hidden_columns: list[int] = field(default_factory=list)
    hidden_cells: list[Place] = field(
        default_factory=list
    )  # filled, but their format shows nothing
    lost_dates: list[Place] = field(default_factory=list)  # of which only the time of day is known

    @property
    def width(self) -> int:
        return len(self.rows[0]) if self.rows else 0

    def hide_rows(self, first: int, count: int = 1) -> None:
        rows = enumerate(self.rows[first : first + count], first)
        self.hidden_rows += [number for number, row in rows if row.count("") < len(row)]

    def hide_columns(self, first: int, last: int) -> None:
        self.hidden_columns += range(first, min(last + 1, self.width))

    def mark_cell(self, row: int, column: int, is_negative: bool, is_hidden: bool) -> None:
        """Of a negative number that is formatted as a date, calamine gives only the time of day."""
        cell = self.rows[row][column] if row < len(self.rows) and column < self.width else ""
        if is_negative and isinstance(cell, time):
            self.lost_dates.append((row, column))
        if is_hidden and cell != "":
            self.hidden_cells.append((row, column))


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
    chosen = _chosen_sheet(content, wanted, table, source)
    name, merged = chosen.name, chosen.merged_cell_ranges
    sheet = Sheet(chosen.to_python(skip_empty_area=False), merged or [])
    del chosen
    height, width = len(sheet.rows), sheet.width
    filled = sum(width - row.count("") for row in sheet.rows)
    if height * width > max(FEW_CELLS, CELLS_PER_FILLED * filled):
        raise InputError(
            f"the sheet {name!r} of {source} reaches to {xlrd.cellname(height - 1, width - 1)}, "
            f"though only {filled:,} of its cells are filled. {_STRAY_CELLS}"
        )
    if content.startswith(b"\xd0\xcf"):
        _mark_xls(sheet, content, name)
    elif "content.xml" in (archive := ZipFile(io.BytesIO(content))).namelist():
        return _marked_ods(sheet.rows, archive, name)
    elif "xl/workbook.bin" in map(str.lower, archive.namelist()):
        _mark_xlsb(sheet, archive, name)
    else:
        _mark_xlsx(sheet, archive, name)
    return sheet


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


# What a workbook says about a sheet that calamine leaves out.


def _mark_xls(sheet: Sheet, content: bytes, name: str) -> None:
    book = xlrd.open_workbook(
        file_contents=content,
        logfile=io.StringIO(),
        formatting_info=True,
        on_demand=True,
        ragged_rows=True,
        ignore_workbook_corruption=True,
    )
    stored = book.sheet_by_name(name)
    codes = {key: each.format_str or "" for key, each in book.format_map.items()}
    hiding = _hiding_styles(codes, [style.format_key for style in book.xf_list])
    for number, row in sorted(stored.rowinfo_map.items()):
        if row.hidden or not row.height:
            sheet.hide_rows(number)
    for number, column in sorted(stored.colinfo_map.items()):
        if column.hidden or not column.width:
            sheet.hide_columns(number, number)
    for row in range(stored.nrows):
        for column, cell in enumerate(stored.row(row)):
            sheet.mark_cell(row, column, _is_negative(cell.value), cell.xf_index in hiding)


def _is_negative(value: object) -> bool:
    return isinstance(value, float) and value < 0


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
        kinds = _XLSB_FORMAT, pyxlsb.biff12.XF, pyxlsb.biff12.CELLXFS
        for kind, record in _records(archive.read(_part(archive, "styles.bin")), kinds):
            if kind == _XLSB_FORMAT:
                code = record[6:].decode("utf-16le", "replace")
                codes[int.from_bytes(record[:2], "little")] = code
            elif kind == pyxlsb.biff12.XF:
                formats.append(int.from_bytes(record[2:4], "little"))
            elif kind == pyxlsb.biff12.CELLXFS:  # the cells' styles follow the named ones
                formats.clear()
    return _hiding_styles(codes, formats)


def _mark_xlsx(sheet: Sheet, archive: ZipFile, name: str) -> None:
    book = _part(archive, "workbook.xml")
    listed = (found for tag, found, _ in _elements(archive, book) if tag == "sheet")
    link = next(found["id"] for found in listed if found["name"] == name)
    part, hiding = _linked_part(archive, book, link), _xlsx_hiding_styles(archive)
    has_times = any(time in map(type, row) for row in sheet.rows)
    # The pass below takes several times as long as calamine does, and few sheets need it.
    if not has_times and not hiding and not re.search(_MAY_HIDE, archive.read(part)):
        return

    def is_hidden(attributes: dict[str, str], size: str) -> bool:
        return attributes.get("hidden") in ("1", "true") or float(attributes.get(size, 1)) == 0

    row, column, is_negative = 0, -1, False
    for tag, attributes, text in _elements(archive, part):
        if tag == "v":
            is_negative = text.startswith("-")
        elif tag == "c":  # a cell or row without an address follows the one before it
            row, column = _place(attributes["r"]) if "r" in attributes else (row, column + 1)
            sheet.mark_cell(row, column, is_negative, int(attributes.get("s", 0)) in hiding)
            is_negative = False
        elif tag == "row":
            row = int(attributes.get("r", row + 1)) - 1
            if is_hidden(attributes, "ht"):
                sheet.hide_rows(row)
            row, column = row + 1, -1
        elif tag == "col" and is_hidden(attributes, "width"):
            sheet.hide_columns(int(attributes["min"]) - 1, int(attributes["max"]) - 1)


def _mark_xlsb(sheet: Sheet, archive: ZipFile, name: str) -> None:
    book, kinds = _part(archive, "workbook.bin"), pyxlsb.biff12
    listed = (found for kind, found in _records(archive.read(book)) if kind == kinds.SHEET)
    link = next(found.rId for found in listed if found.name == name)
    content = archive.read(_linked_part(archive, book, link))
    row, merged, hiding = 0, [], _xlsb_hiding_styles(archive)
    for kind, record in _records(content, (kinds.ROW, kinds.COL, _XLSB_MERGED_CELL)):
        if kind == kinds.ROW:
            row, flags = struct.unpack_from("<I7xB", record)
            if flags & 0x10:
                sheet.hide_rows(row)
        elif kind == kinds.COL and record[16] & 1:
            sheet.hide_columns(*struct.unpack_from("<II", record))
        elif kind == _XLSB_MERGED_CELL:
            top, bottom, left, right = struct.unpack_from("<4I", record)
            merged.append(((top, left), (bottom, right)))
        elif (value := getattr(record, "v", None)) is not None:
            sheet.mark_cell(row, record.c, _is_negative(value), record.style & 0xFFFFFF in hiding)
    sheet.merged = sheet.merged or merged


def _records(content: bytes, as_bytes: Sequence[int] = ()) -> Iterator[tuple[int, Any]]:
    """The kind and content of each record in a part of .xlsb. Some kinds are left unparsed."""
    reader = pyxlsb.BIFF12Reader(io.BytesIO(content))
    whole = SimpleNamespace(read=lambda record, _, length: bytes(record.read(length)))
    reader.handlers = reader.handlers | dict.fromkeys(as_bytes, whole)
    yield from reader


def _marked_ods(rows: list[list[Any]], archive: ZipFile, name: str) -> Sheet:
    """One file holds all the sheets, and the name of each comes after its rows."""
    sheet, row, column, columns = Sheet(rows), 0, 0, 0
    shown: list[str] = []  # the texts within a cell, which are its value as it is formatted
    for tag, attributes, text in _elements(archive, "content.xml"):
        repeats = int(attributes.get("number-columns-repeated", 1))
        is_hidden = attributes.get("visibility", "visible") != "visible"
        if tag in ("p", "span", "a"):
            shown.append(text)
        elif tag in ("table-cell", "covered-table-cell"):
            if shown and not any(shown) and any(key.endswith("value") for key in attributes):
                for at in range(column, min(column + repeats, sheet.width)):
                    sheet.mark_cell(row, at, is_negative=False, is_hidden=True)
            if (height := int(attributes.get("number-rows-spanned", 1))) > 1:
                sheet.merged.append(((row, column), (row + height - 1, column)))
            column, shown = column + repeats, []
        elif tag == "table-row":
            height = int(attributes.get("number-rows-repeated", 1))
            if is_hidden:
                sheet.hide_rows(row, height)
            row, column = row + height, 0
        elif tag == "table-column":
            if is_hidden:
                sheet.hide_columns(columns, columns + repeats - 1)
            columns += repeats
        elif tag == "table" and "name" in attributes:
            if attributes["name"] == name:
                break
            sheet, row, columns = Sheet(rows), 0, 0
    return sheet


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
