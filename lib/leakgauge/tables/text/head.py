"""A text file's first bytes, as rows and fields."""

from __future__ import annotations

import codecs
import csv
import json
import re
import string
from collections.abc import Callable
from dataclasses import dataclass

from leakgauge.errors import InputError
from leakgauge.tables.schema import MAX_SKIPPED_ROWS, WHITESPACE, ReadOptions

HEAD_BYTES = 1 << 18
WIDE_HEAD_BYTES = 1 << 23  # where the lines are so long that the shorter head holds too few
FEWEST_LINES = 8
HEAD_ROWS = 2 * MAX_SKIPPED_ROWS
DELIMITERS = ",;\t|"
BLANK = string.whitespace + ',;"'  # a row of only these holds nothing

# These two are patterns for Python and Java alike.
EDGE_DATA = r"[ \t]+\{('.*)?\}\s*$"  # NetworkX ends each line with the edge's attributes
WORD = r'"[^"]*"(?!\S)|\S+'  # a field among spaces

_DECIMAL_COMMA = re.compile(
    r"^((?:[^,;|\s]++[;|\s]++){2,}-?\d+),(?=\d)"
)  # in a third field or later


@dataclass(frozen=True)
class Head:
    content: bytes
    is_whole: bool = True  # whether the file ends here

    @classmethod
    def read(cls, first_bytes: Callable[[int], bytes]) -> Head:
        size, content = HEAD_BYTES, first_bytes(HEAD_BYTES)
        if len(content) == size and max(map(content.count, b"\r\n")) < FEWEST_LINES:
            size, content = WIDE_HEAD_BYTES, first_bytes(WIDE_HEAD_BYTES)
        return cls(content, len(content) < size)


def decode(content: bytes, options: ReadOptions, source: str) -> tuple[str, str]:
    """A file's first bytes as text, and its encoding."""
    encoding = options.encoding or json.detect_encoding(content)  # by its mark, else UTF-8
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(content)
    except UnicodeError as error:
        raise InputError(
            f"{source} is not {encoding.removesuffix('-sig')} text. Name its encoding, such as "
            "--encoding windows-1252 for a file saved by Excel on Windows."
        ) from error
    return text.removeprefix("\ufeff"), encoding


def first_rows(text: str, is_whole: bool, options: ReadOptions, by_line: bool) -> list[str]:
    """Unless they go `by_line`, a row takes in the lines that its quoted fields run on into."""
    cut = "|".join(map(re.escape, [*filter(None, [options.delimiter]), *DELIMITERS]))
    inner = r'[^"\\]++|\\.' if options.escape == "backslash" else r'[^"]++|""'
    field = rf'(?: *+"(?:{inner})*+" *+|(?:(?!{cut})[^\n])*+)'
    row = "" if by_line else rf'(?=[^\n]*")(?>{field}(?:{cut}))*+{field}(?=\n|\Z)|'
    rows: list[str] = []
    for found in re.finditer(rf"({row}[^\n]*)(\n|\Z)", re.sub(r"\r\n?", "\n", text)):
        if len(rows) == HEAD_ROWS or (rows and not found[2] and not is_whole):  # it is cut short
            break
        rows.append(found[1])
    return rows


def split(row: str, delimiter: str, options: ReadOptions) -> list[str]:
    if delimiter == WHITESPACE:
        return [word.strip('"').strip() for word in re.findall(WORD, re.sub(EDGE_DATA, "", row))]
    mark = delimiter if len(delimiter) == 1 else "\x1f"  # the csv module takes one character
    escape = "\\" if options.escape == "backslash" and mark != "\\" else None
    reader = csv.reader(
        [row.replace(delimiter, mark)], delimiter=mark, escapechar=escape, skipinitialspace=True
    )
    try:
        return [field.replace(mark, delimiter).strip() for field in next(reader, [])]
    except csv.Error:  # a field past its limit, or a line break that this delimiter leaves bare
        return [row]


def sniff_delimiter(rows: list[str], otherwise: str) -> str:
    unquoted = (re.sub(r'"[^"]*"', "x", row)[:4096] for row in rows)
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ",", ";"]  # a name may hold a comma, but hardly a tab
    try:
        sample = "\n".join(_DECIMAL_COMMA.sub(r"\1.", row) for row in unquoted)
        return sniffer.sniff(sample, DELIMITERS).delimiter
    except csv.Error:  # no delimiter runs through the rows
        return otherwise
