"""How a text file is laid out, told from its first bytes: encoding, delimiter and header."""

from __future__ import annotations

import codecs
import csv
import io
import json
import re
import string
from dataclasses import dataclass

from leakgauge.errors import InputError
from leakgauge.tables.schema import (
    ReadOptions,
    Schema,
    find_columns,
    is_complete,
    match_columns,
    quoted,
)

HEAD_BYTES = 1 << 18
HEADER_WITHIN_LINES = 100
DELIMITERS = ",;\t|"
WHITESPACE = " "  # as a delimiter: any run of spaces and tabs
COMMENT_MARKS = ("#", "%")
EDGE_DATA = r"[ \t]+\{('.*)?\}\s*$"  # NetworkX ends each line with the edge's attributes
_BLANK = string.whitespace + ',;"'
_FIELD = rf'(?: *+"(?:[^"]|"")*+" *+|[^{DELIMITERS}\n]*+)'
_ROW = re.compile(rf"(?>{_FIELD}[{DELIMITERS}])*+{_FIELD}(?=\n|\Z)")

# Without case, punctuation or a final 'id'. Pairs such as user1,user2 could as well be two users.
_EDGE_HEADINGS = re.compile(
    r"(src|source) (dst|dest|destination|target)|from to|fromnode tonode|user friend"
    r"|follower (followee|followed)|(node|id|vertex|numericid)[1a] \4[2b]"
)


@dataclass(frozen=True)
class Layout:
    """Files with equal layouts are read together."""

    encoding: str
    line_end: str  # a carriage return before a line feed is trimmed as space
    delimiter: str
    width: int  # fields in a row
    positions: tuple[tuple[str, int], ...]  # of the schema's columns among the fields
    header: tuple[str, ...] | None
    lines_above: int  # titles and comments above the header
    has_rows: bool


def detect_layout(head: bytes, schema: Schema, options: ReadOptions, source: str) -> Layout | None:
    """The layout of a file that starts with `head`, or None if it holds nothing."""
    text, encoding = decode(head, options, source)
    lines = re.split(r"\r\n|\r|\n", text)
    if len(head) == HEAD_BYTES and len(lines) > 1:
        lines.pop()  # it is cut short
    filled = [
        (number, line)
        for number, line in enumerate(lines)
        if line.strip(_BLANK) and not (schema.edge_list and line.lstrip().startswith(COMMENT_MARKS))
    ]
    if not filled:
        return None
    if schema.wide:  # a spreadsheet's headings may hold line breaks
        filled = [(at, _whole_row(lines, at)) for at, _ in filled[:HEADER_WITHIN_LINES]]

    def layout(at: int, delimiter: str, positions: dict[str, int], named: bool) -> Layout:
        number, line = filled[at]
        fields = split(line, delimiter)
        return Layout(
            encoding,
            "\r" if "\r" in text and "\n" not in text else "\n",
            delimiter,
            len(fields),
            tuple(positions.items()),
            tuple(fields) if named else None,
            number if named else 0,
            not named or any(line.strip(_BLANK) for line in lines[number + 1 :]),
        )

    texts = [line for _, line in filled]
    if schema.edge_list:
        texts = [re.sub(EDGE_DATA, "", line) for line in texts]
    closest: list[str] = []
    above: list[list[str]] = []
    if not (schema.edge_list and options.edges_header is False):
        for at, line in enumerate(texts[:HEADER_WITHIN_LINES]):
            delimiter = options.delimiter or _header_delimiter(line, schema, options)
            fields = split(line, delimiter)
            found = find_columns(fields, schema, options)
            after_data = any(_is_data(row, len(fields)) for row in above)
            if is_complete(found, schema):
                if schema.wide:  # 'user' may be a value, below a header that lacks it
                    full = [row for row in above if len(row) == len(fields) > 1 and all(row[1:])]
                    if full and not _is_data(full[0], len(fields)):
                        match_columns(full[0], schema, options, source)
                if after_data:
                    raise InputError(
                        f"{source} seems to have rows above its header on line "
                        f"{filled[at][0] + 1}; move the header to the top"
                    )
                return layout(at, delimiter, match_columns(fields, schema, options, source), True)
            # Below a line that could be an edge, 'from to' is more likely two users than a header.
            after_edge = after_data or any(len(list(filter(None, row))) == 2 for row in above)
            may_be_header = schema.edge_list and not after_edge and not _edges_are_mapped(options)
            if may_be_header and (ends := _named_ends(fields, texts[at + 1 :], delimiter)):
                return layout(at, delimiter, ends, named=True)
            if at == 0 or len(found) > len(find_columns(closest, schema, options)):
                closest = fields
            above.append(fields)
    if not schema.edge_list or _edges_are_mapped(options):
        match_columns(closest, schema, options, source)

    delimiter = options.delimiter or _delimiter(texts[:HEADER_WITHIN_LINES], schema)
    rows = [split(line, delimiter) for line in texts]
    if len(rows[0]) < 2:
        raise InputError(
            f"{source} should have two ids on each line, but starts with {quoted(texts[:1])}. "
            "Give it the header src,dst, or name its separator with --delimiter."
        )
    named = options.edges_header
    if named is None:
        named = _starts_with_header(rows, source)
    if named and len(rows[0]) > 2:
        raise InputError(
            f"{source} has the columns {quoted(rows[0])}. Say which are an edge's ends with "
            "--columns src=NAME,dst=NAME."
        )
    return layout(0, delimiter, {"src": 0, "dst": 1}, named)


def decode(head: bytes, options: ReadOptions, source: str) -> tuple[str, str]:
    """A file's first bytes as text, and its encoding."""
    encoding = options.encoding or json.detect_encoding(head)  # by its byte-order mark, else UTF-8
    try:
        return codecs.getincrementaldecoder(encoding)().decode(head).removeprefix(
            "\ufeff"
        ), encoding
    except UnicodeError as error:
        raise InputError(
            f"{source} is not {encoding.removesuffix('-sig')} text. Name its encoding, such as "
            "--encoding windows-1252 for a file saved by Excel on Windows. Workbooks and archives "
            "cannot be read, and a gzip file's name must end in .gz."
        ) from error


def _whole_row(lines: list[str], start: int) -> str:
    """A line, with those below it that its quoted fields run on into."""
    text = "\n".join(lines[start : start + HEADER_WITHIN_LINES])
    row = _ROW.match(text)
    return row[0] if row else lines[start]


def _header_delimiter(line: str, schema: Schema, options: ReadOptions) -> str:
    if schema.wide:  # its headings may hold any of the other delimiters
        cuts = {delimiter: split(line, delimiter) for delimiter in DELIMITERS}
        if fitting := [own for own in cuts if find_columns(cuts[own], schema, options)]:
            return max(fitting, key=lambda own: len(cuts[own]))
    return _delimiter([line], schema)


def _delimiter(lines: list[str], schema: Schema) -> str:
    try:
        return csv.Sniffer().sniff("\n".join(line[:4096] for line in lines), DELIMITERS).delimiter
    except csv.Error:  # no delimiter runs through the lines
        return WHITESPACE if schema.edge_list else ","


def split(line: str, delimiter: str) -> list[str]:
    if delimiter == WHITESPACE:
        return [field.strip('"') for field in re.sub(EDGE_DATA, "", line).split()]
    reader = csv.reader(io.StringIO(line[:100_000]), delimiter=delimiter, skipinitialspace=True)
    return [field.strip() for field in next(reader, [])]


def _edges_are_mapped(options: ReadOptions) -> bool:
    return any(key.removeprefix("edges.") in ("src", "dst") for key in options.columns)


def _is_data(fields: list[str], width: int) -> bool:
    """Whether a line above the header looks like a row rather than a title."""
    return len(fields) == width and all(fields) and bool(re.fullmatch(r"\S*[\d@]\S*", fields[0]))


def _named_ends(fields: list[str], below: list[str], delimiter: str) -> dict[str, int]:
    """The places of two neighbouring headings that published edge lists use, if there are such."""
    words = [re.sub(r"[\W_]|(?<=\w)id\b", "", field.casefold()) for field in fields]
    for at in range(len(fields) - 1):
        if _EDGE_HEADINGS.fullmatch(" ".join(words[at : at + 2])):
            # Above node2,node3 the line node1,node2 is an edge.
            stems = {field.rstrip(string.digits) for field in fields[at : at + 2]}
            ids = (
                field for line in below[:HEADER_WITHIN_LINES] for field in split(line, delimiter)
            )
            if not any(field.rstrip(string.digits) in stems - {field} for field in ids):
                return {"src": at, "dst": at + 1}
    return {}


def _starts_with_header(rows: list[list[str]], source: str) -> bool:
    first, later = rows[0][:2], {field for row in rows[1:] for field in row[:2]}
    if all(map(str.isdecimal, first)) or all("@" in field for field in first) or later & {*first}:
        return False
    if later and all(map(str.isdecimal, later)) and not any(map(str.isdecimal, first)):
        return True
    raise InputError(
        f"the first line of {source}, {quoted(rows[0])}, could be a header or an edge. Say which "
        "with --edges-header or --no-edges-header, or give --columns src=NAME,dst=NAME."
    )
