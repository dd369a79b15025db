"""What a workbook says about a sheet that calamine leaves out, such as which rows are hidden."""

from __future__ import annotations

import io
import posixpath
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

import pyxlsb
import xlrd

Place = tuple[int, int]  # a cell's row and column, from 0

_TRUE = ("1", "true")
_MAY_HIDE = rb"""h(?:idden\s*=\s*.[1t]|t?\s*=\s*.0[.0]*["'])"""  # hidden, or no height or width
_XLSB_MERGED_CELL = 0x01B0


@dataclass
class SheetMarks:
    """Rows and columns count from 0."""

    merged: list[tuple[Place, Place]] = field(default_factory=list)  # first and last cells
    hidden_rows: list[range] = field(default_factory=list)
    hidden_columns: list[range] = field(default_factory=list)
    # Of a negative number that is formatted as a date, calamine gives only the time of day.
    negative: set[Place] = field(default_factory=set)


def marks_of(content: bytes, sheet: str, has_times: bool) -> SheetMarks:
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
    return SheetMarks([], rows, columns, negative)


def _of_xlsx(archive: ZipFile, name: str, has_times: bool) -> SheetMarks:
    book = _part(archive, "workbook.xml")
    link = next(
        sheet["id"]
        for tag, sheet, _ in _elements(archive, book)
        if tag == "sheet" and sheet["name"] == name
    )
    marks, row, column, is_negative = SheetMarks(), 0, -1, False
    part = _linked_part(archive, book, link)
    # The pass below takes several times as long as calamine does, and few sheets need it.
    if not has_times and not re.search(_MAY_HIDE, archive.read(part)):
        return marks
    for tag, attributes, text in _elements(archive, part):
        if tag == "v":
            is_negative = text.startswith("-")
        elif tag == "c":  # a cell or row without an address follows the one before it
            row, column = _place(attributes["r"]) if "r" in attributes else (row, column + 1)
            if is_negative:
                marks.negative.add((row, column))
            is_negative = False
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
    marks, row = SheetMarks(), 0
    for kind, record in reader:
        if kind == records.ROW:
            row, flags = record
            if flags & 0x10:
                marks.hidden_rows.append(range(row, row + 1))
        elif kind == records.COL and record[2] & 1:
            marks.hidden_columns.append(range(record[0], record[1] + 1))
        elif kind == _XLSB_MERGED_CELL:
            marks.merged.append((record[0::2], record[1::2]))
        elif isinstance(value := getattr(record, "v", None), float) and value < 0:
            marks.negative.add((row, record.c))
    return marks


@dataclass
class _Fields:
    """A handler for pyxlsb that gives a record's first numbers."""

    layout: str

    def read(self, reader: Any, _: int, length: int) -> tuple[int, ...]:
        return struct.unpack_from(self.layout, reader.read(length))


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
