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

SAMPLE_BYTES = 1 << 18
WIDE_SAMPLE_BYTES = 1 << 23  # for lines so long that the smaller sample holds too few
MIN_SAMPLE_LINES = 8
MAX_START_ROWS = 2 * MAX_SKIPPED_ROWS
DELIMITERS = ",;\t|"
BLANK = string.whitespace + ',;"'  # a row of only these holds nothing

# These two are patterns for Python and Java alike.
NETWORKX_ATTRIBUTES = r"[ \t]+\{('.*)?\}\s*$"  # NetworkX ends each line with the edge's attributes
SPACED_FIELD = r'"[^"]*"(?!\S)|\S+'  # a field in a line that spaces separate

# The decimal comma of a weight in the third field or later, which must not pass for a delimiter.
_DECIMAL_COMMA = re.compile(r"^((?:[^,;|\s]++[;|\s]++){2,}-?\d+),(?=\d)")


@dataclass(frozen=True)
class FileStart:
    """The first bytes of a file, from which its layout is detected."""

    content: bytes
    is_whole: bool = True  # whether the file ends here

    @classmethod
    def read(cls, first_bytes: Callable[[int], bytes]) -> FileStart:
        """`first_bytes` reads up to the given number of bytes from the start of the file."""
        size, content = SAMPLE_BYTES, first_bytes(SAMPLE_BYTES)
        if len(content) == size and max(map(content.count, b"\r\n")) < MIN_SAMPLE_LINES:
            size, content = WIDE_SAMPLE_BYTES, first_bytes(WIDE_SAMPLE_BYTES)
        return cls(content, len(content) < size)


def decode(content: bytes, options: ReadOptions, source: str) -> tuple[str, str]:
    """A file's first bytes as text, and its encoding."""
    encoding = options.encoding or json.detect_encoding(content)  # by byte-order mark, or UTF-8
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(content)
    except UnicodeError as error:
        raise InputError(
            f"{source} is not {encoding.removesuffix('-sig')} text. Name its encoding, such as "
            "--encoding windows-1252 for a file saved by Excel on Windows."
        ) from error
    return text.removeprefix("\ufeff"), encoding


def split_into_rows(text: str, is_whole: bool, options: ReadOptions, by_line: bool) -> list[str]:
    """The first rows of a text. A quoted field may span several lines, unless `by_line` is set."""
    separator = "|".join(map(re.escape, [*filter(None, [options.delimiter]), *DELIMITERS]))
    inner = r'[^"\\]++|\\.' if options.escape == "backslash" else r'[^"]++|""'
    field = rf'(?: *+"(?:{inner})*+" *+|(?:(?!{separator})[^\n])*+)'
    row = "" if by_line else rf'(?=[^\n]*")(?>{field}(?:{separator}))*+{field}(?=\n|\Z)|'
    rows: list[str] = []
    for found in re.finditer(rf"({row}[^\n]*)(\n|\Z)", re.sub(r"\r\n?", "\n", text)):
        if len(rows) == MAX_START_ROWS or (
            rows and not found[2] and not is_whole
        ):  # it is cut short
            break
        rows.append(found[1])
    return rows


def split_into_fields(row: str, delimiter: str, options: ReadOptions) -> list[str]:
    if delimiter == WHITESPACE:
        return [
            word.strip('"').strip()
            for word in re.findall(SPACED_FIELD, re.sub(NETWORKX_ATTRIBUTES, "", row))
        ]
    mark = delimiter if len(delimiter) == 1 else "\x1f"  # the csv module takes one character
    escape = "\\" if options.escape == "backslash" and mark != "\\" else None
    reader = csv.reader(
        [row.replace(delimiter, mark)], delimiter=mark, escapechar=escape, skipinitialspace=True
    )
    try:
        return [field.replace(mark, delimiter).strip() for field in next(reader, [])]
    except csv.Error:  # a field that is too long, or a line break that is outside quotes
        return [row]


def sniff_delimiter(rows: list[str], fallback: str) -> str:
    """The delimiter that runs through these rows, or `fallback` if none does."""
    unquoted = (re.sub(r'"[^"]*"', "x", row)[:4096] for row in rows)
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ",", ";"]  # a name may hold a comma, but hardly a tab
    try:
        sample = "\n".join(_DECIMAL_COMMA.sub(r"\1.", row) for row in unquoted)
        return sniffer.sniff(sample, DELIMITERS).delimiter
    except csv.Error:
        return fallback
