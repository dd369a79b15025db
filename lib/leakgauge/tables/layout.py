"""The one search for a table's header, and what else its first rows tell.

It serves text files and, written as lines of CSV, the sheets of workbooks. Titles may stand above
the header, and an edge list may have none.
"""

from __future__ import annotations

import csv
import re
import string
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from leakgauge.caveats import Caveat, doubt
from leakgauge.errors import InputError
from leakgauge.sentences import counted, quoted
from leakgauge.tables import edge_lists
from leakgauge.tables.columns import (
    ColumnSelection,
    find_columns,
    is_complete,
    require_columns,
    select_columns,
)
from leakgauge.tables.numbers import looks_like_number, number_spelling
from leakgauge.tables.schema import (
    MAX_SKIPPED_ROWS,
    MISSING_MARKS,
    WHITESPACE,
    Reading,
    ReadOptions,
)

MAX_START_ROWS = 2 * MAX_SKIPPED_ROWS  # from which a layout is worked out
HEADER_WITHIN_LINES = 100
SAMPLE_ROWS = 100  # in which signs of a misread table are looked for
MAX_EXTRA_HEADER_ROWS = 3
DELIMITERS = ",;\t|"
BLANK = string.whitespace + ',;"'  # a row of only these holds nothing

# These two are patterns for Python and Java alike.
NETWORKX_ATTRIBUTES = r"[ \t]+\{('.*)?\}\s*$"  # NetworkX ends each line with the edge's attributes
SPACED_FIELD = r'"[^"]*"(?!\S)|\S+'  # a field in a line that spaces separate

# The decimal comma of a weight in the third field or later, which must not pass for a delimiter.
_DECIMAL_COMMA = re.compile(r"^((?:[^,;|\s]++[;|\s]++){2,}-?\d+),(?=\d)")
_NO_ANSWERS = MISSING_MARKS | {"unknown", "refused", "missing", "none", "other"}
_DELIMITER_ADVICE = " If its fields are separated by spaces or other marks, give --delimiter."

Sample = dict[int, list[str]]  # the fields of some rows, by their numbers in the file from 0


@dataclass(frozen=True)
class Layout:
    """Where the rows of one file begin, and what their fields are."""

    selection: ColumnSelection
    width: int  # the number of fields in a row
    sample: Sample  # the first rows of data
    has_header: bool = True
    has_rows: bool = True
    lines_above: int = 0  # the number of lines above the header, blank ones included
    titles: Sequence[str] = ()  # the lines above the header that are not blank
    skipped: Sequence[str] = ()  # the rows below any header that --skip-rows names
    stated_edge_count: int | None = None  # if the first line may state the graph's size
    harmless_comments: tuple[str, ...] = ()  # see `edge_lists.harmless_comments`
    delimiter: str = ","
    encoding: str = "utf-8"
    line_end: str = "\n"  # a carriage return before a line feed is trimmed as space

    @property
    def headings(self) -> tuple[str, ...]:
        """One for each field of a row. Without a header they are made up."""
        return self.selection.headings[: self.width]

    @property
    def skips_first_rows(self) -> bool:
        return bool(self.lines_above or self.skipped)


def find_layout(lines: Sequence[str], is_whole: bool, reading: Reading) -> Layout | None:
    """The layout of a table that starts with these rows, or None if it holds nothing.

    `is_whole` says that it has no more rows.
    """
    rows, options, source = _FirstRows(lines, reading), reading.options, reading.source
    if not rows.content:
        if is_whole:
            return None
        raise InputError(
            f"{source} starts with {counted(len(lines), 'line')} without data; remove them"
        )
    if not is_whole and len(lines) <= rows.skip_rows + 1:
        raise InputError(f"the first rows of {source} are too long to be skipped or checked")
    if options.no_header:
        layout = _layout_without_header(rows, *rows.delimiter_and_sample())
    elif reading.schema.edge_list and options.edges_header is False:
        layout = _layout_of_bare_edges(rows)
    else:
        layout = _find_header(rows) or _layout_of_bare_edges(rows)
    if reading.schema.edge_list:
        ends = list(layout.selection.positions.values())
        edge_lists.refuse_split_brackets(layout.sample.values(), ends, source)
    return layout if is_whole else replace(layout, has_rows=True)


def require_rows(layouts: Sequence[Layout | None], reading: Reading) -> list[Layout]:
    """The layouts of the files that hold something. A table without any row is refused."""
    found = [layout for layout in layouts if layout]
    if not any(layout.has_rows for layout in found):
        raise reading.empty_table("has a header but no rows" if found else "is empty")
    return found


class _FirstRows:
    """A table's first rows as text, by their numbers in the file from 0.

    `non_blank` has those that hold anything, and `content` the same without an edge list's comments
    and NetworkX attributes.
    """

    def __init__(self, lines: Sequence[str], reading: Reading) -> None:
        self.reading, self.skip_rows = reading, reading.options.skip_rows or 0
        self.non_blank = {number: row for number, row in enumerate(lines) if row.strip(BLANK)}
        self.content = self.non_blank
        if reading.schema.edge_list:
            self.content = {
                number: re.sub(NETWORKX_ATTRIBUTES, "", row)
                for number, row in self.non_blank.items()
                if not row.lstrip().startswith(edge_lists.COMMENT_MARKS)
            }

    def split(self, row: str, delimiter: str) -> list[str]:
        if delimiter == WHITESPACE:
            words = re.findall(SPACED_FIELD, re.sub(NETWORKX_ATTRIBUTES, "", row))
            return [word.strip('"').strip() for word in words]
        mark = delimiter if len(delimiter) == 1 else "\x1f"  # the csv module takes one character
        escape = "\\" if self.reading.options.escape == "backslash" and mark != "\\" else None
        reader = csv.reader(
            [row.replace(delimiter, mark)], delimiter=mark, escapechar=escape, skipinitialspace=True
        )
        try:
            return [field.replace(mark, delimiter).strip() for field in next(reader, [])]
        except csv.Error:  # a field that is too long, or a line break that is outside quotes
            return [row]

    def between(self, first: int, end: int) -> list[str]:
        """The rows from the number `first` up to `end` that hold anything."""
        return [row for number, row in self.non_blank.items() if first <= number < end]

    def sample_from(self, first: int, delimiter: str) -> Sample:
        """The fields of some rows from the number `first` on; for an edge list, of all."""
        numbers = [number for number in self.content if number >= first]
        kept = numbers if self.reading.schema.edge_list else numbers[:SAMPLE_ROWS]
        return {number: self.split(self.content[number], delimiter) for number in kept}

    def delimiter_and_sample(self) -> tuple[str, Sample]:
        """Those of the rows that --skip-rows leaves, for a table in which no header was found."""
        kept = [row for number, row in self.content.items() if number >= self.skip_rows]
        if not kept:
            raise InputError(f"--skip-rows leaves no rows of {self.reading.source}")
        delimiter = self._delimiter_of(kept[:SAMPLE_ROWS])
        return delimiter, self.sample_from(self.skip_rows, delimiter)

    def header_delimiter(self, row: str) -> str:
        """The delimiter that gives the most wanted columns, since a heading may hold another."""
        given = self.reading.options.delimiter
        fields = {mark: self.split(row, mark) for mark in [*filter(None, [given]), *DELIMITERS]}
        found = {mark: len(find_columns(fields[mark], self.reading)) for mark in fields}
        best = max(fields, key=lambda mark: (found[mark], mark == given, len(fields[mark])))
        return best if found[best] else self._delimiter_of([row])

    def _delimiter_of(self, rows: list[str]) -> str:
        """That of --delimiter if the first row has it, and otherwise the one that the rows show."""
        given = self.reading.options.delimiter
        if given and len(self.split(rows[0], given)) > 1:
            return given
        unquoted = (re.sub(r'"[^"]*"', "x", row)[:4096] for row in rows)
        sample = "\n".join(_DECIMAL_COMMA.sub(r"\1.", row) for row in unquoted)
        sniffer = csv.Sniffer()
        sniffer.preferred = ["\t", ",", ";"]  # a name may hold a comma, but hardly a tab
        try:
            return sniffer.sniff(sample, DELIMITERS).delimiter
        except csv.Error:
            return WHITESPACE if self.reading.schema.edge_list else given or ","


def _find_header(rows: _FirstRows) -> Layout | None:
    """The layout under the first row that names all the required columns.

    If no row does, an edge list gives None, since it needs no header. Any other table is refused.
    """
    reading = rows.reading
    above: list[list[str]] = []
    closest: list[str] = []  # the row that names the most columns, for the error message
    for number, row in list(rows.content.items())[: rows.skip_rows + HEADER_WITHIN_LINES]:
        delimiter = rows.header_delimiter(row)
        fields = rows.split(row, delimiter)
        if is_complete(fields, reading):
            _refuse_data_above(above, fields, number, reading)
            return _layout_under_header(rows, number, delimiter)
        # Below a line that could be an edge, 'from to' is more likely two users than a header.
        is_after_edge = any(
            _looks_like_data(earlier, len(fields)) or len(list(filter(None, earlier))) == 2
            for earlier in above
        )
        if reading.may_guess_ends and not is_after_edge and edge_lists.find_end_headings(fields):
            below = list(rows.sample_from(number + 1, delimiter).values())
            if ends := edge_lists.find_end_headings(fields, below):
                return _layout_under_header(rows, number, delimiter, ends)
        if not closest or len(find_columns(fields, reading)) > len(find_columns(closest, reading)):
            closest = fields
        if number >= rows.skip_rows:
            above.append(fields)
    if not reading.may_guess_ends:
        advice = (
            f" If it has no header, give --no-header {reading.schema.name}, and positions from 1 "
            f"in place of the names.{_DELIMITER_ADVICE if len(closest) == 1 else ''}"
        )
        require_columns(closest, reading, advice)  # which raises
    return None


def _refuse_data_above(
    above: Sequence[list[str]], header: list[str], number: int, reading: Reading
) -> None:
    """Refuse a file in which the lines above the header may be more than titles."""
    if reading.schema.wide:
        # Profiles need only the heading 'user', and that may be a mere value in a row below the
        # real header. If a line above looks like a header, the error is that it lacks the column.
        full = [row for row in above if len(row) == len(header) > 1 and all(row[1:])]
        if full and not _looks_like_data(full[0], len(header)):
            require_columns(full[0], reading)
    if any(_looks_like_data(row, len(header)) for row in above):
        raise InputError(
            f"{reading.source} seems to have rows above its header on line {number + 1}. Move "
            f"the header to the top, or skip them with --skip-rows {reading.schema.name}={number}."
        )


def _looks_like_data(fields: list[str], width: int) -> bool:
    """Whether a line above the header looks like a row rather than a title."""
    return len(fields) == width and all(fields) and bool(re.fullmatch(r"\S*[\d@]\S*", fields[0]))


def _layout_under_header(
    rows: _FirstRows, number: int, delimiter: str, ends: Mapping[str, int] | None = None
) -> Layout:
    """The layout if the row with this number is the header."""
    first_data = max(number, rows.skip_rows) + 1
    sample = rows.sample_from(first_data, delimiter)
    header = _fit_header_to_rows(rows, rows.split(rows.content[number], delimiter), sample, number)
    return Layout(
        select_columns(header, rows.reading, ends),
        len(header),
        sample,
        has_rows=max(rows.non_blank) >= first_data,
        lines_above=number,
        titles=rows.between(0, number),
        skipped=rows.between(number + 1, first_data),
        delimiter=delimiter,
    )


def _fit_header_to_rows(
    rows: _FirstRows, header: list[str], sample: Sample, number: int
) -> list[str]:
    """Trim or pad the header if only it, or only the rows, end in a separator.

    Any other difference in width between the header and all the sampled rows is refused.
    """
    widths = {len(row) for row in sample.values()}
    if len(widths) != 1 or (width := widths.pop()) == len(header):
        return header
    needed = 2 if rows.reading.schema.edge_list else 1
    if needed <= width < len(header) and not any(header[width:]):
        return header[:width]
    texts = [rows.content[line] for line in sample]
    has_row_names = all(re.match(r'"\d+"', row) for row in texts)  # as R writes them
    surplus = [cell for row in sample.values() for cell in row[len(header) :]]
    if surplus and not any(surplus) and not has_row_names:
        return header + [""] * (width - len(header))
    if len(sample) == 1 or any(row.count('"') % 2 or '\\"' in row for row in texts):
        return header  # the rows may be at fault, and the check of all rows will report that
    advice = "Give it one heading for each field."
    if width == len(header) + 1:
        advice += " If each row starts with its name, as R writes it, add a heading in front."
    raise InputError(
        f"the header of {rows.reading.source} on line {number + 1} has "
        f"{counted(len(header), 'heading')}, {quoted(header, most=5)}, but its first rows all have "
        f"{counted(width, 'field')}. {advice}"
    )


def _layout_without_header(rows: _FirstRows, delimiter: str, sample: Sample) -> Layout:
    """The layout of a table whose columns go by position."""
    fields = list(sample.values())
    reading = replace(rows.reading, options=replace(rows.reading.options, no_header=True))
    advice = f"{_DELIMITER_ADVICE} If it starts with a title, give --skip-rows."
    comments = [rows.split(row, delimiter) for row in rows.between(rows.skip_rows, min(sample))]
    return Layout(
        select_columns(fields[0], reading, advice=advice if len(fields[0]) <= 1 else ""),
        len(fields[0]),
        sample,
        has_header=False,
        skipped=rows.between(0, rows.skip_rows),
        harmless_comments=edge_lists.harmless_comments(comments, fields),
        delimiter=delimiter,
    )


def _layout_of_bare_edges(rows: _FirstRows) -> Layout:
    """For an edge list without a header, or with headings that do not name an edge's ends."""
    options, source = rows.reading.options, rows.reading.source
    delimiter, sample = rows.delimiter_and_sample()
    fields, first_number = list(sample.values()), min(sample)
    edge_lists.check_first_row(fields, first_number + 1, source)
    has_header = options.edges_header
    if has_header is None:
        has_header = edge_lists.starts_with_header(fields)
    if has_header is None:
        if delimiter == WHITESPACE:  # names that hold spaces are the likelier cause, so try that
            edge_lists.check_ends(fields, source)
        raise InputError(
            f"the first line of {source}, {quoted(fields[0])}, could be a header or an edge. Say "
            "which with --edges-header or --no-edges-header."
        )
    if has_header:
        if len(fields[0]) > 2:
            raise InputError(
                f"{source} has the columns {quoted(fields[0])}. Say which are an edge's "
                "ends with --columns src=NAME,dst=NAME."
            )
        return _layout_under_header(rows, first_number, delimiter, {"src": 0, "dst": 1})
    if rows.reading.may_guess_ends:
        edge_lists.check_ends(fields, source)
    layout = _layout_without_header(rows, delimiter, sample)
    if options.edges_header is None and options.skip_rows is None:
        # The user has said nothing of the first line, so it may still state the graph's size.
        return replace(layout, stated_edge_count=edge_lists.stated_edge_count(fields))
    return layout


def first_row_doubts(layout: Layout) -> Iterator[Caveat]:
    """The signs in a file's first rows that it was misread."""
    selection, sample = layout.selection, layout.sample
    table, options = selection.schema.name, selection.reading.options
    width = len(next(iter(sample.values()), ()))
    numbers = [
        number
        for number, row in sample.items()
        if len(row) == width and tuple(row) != selection.headings[:width]
    ]
    rows = [sample[number] for number in numbers]
    if selection.schema.edge_list:
        ids = {row[end] for row in rows for end in selection.positions.values() if end < width}
        as_floats = {user for user in ids if re.search(r"\.0$|[eE]\+", user)}
        respelt = {number_spelling(user.removesuffix(".0")) for user in as_floats}
        if respelt & (ids - as_floats):
            yield doubt(
                f"--{table} spells some ids both as whole numbers and with a final .0 or an "
                "exponent, as pandas and R may, so one user counted as two. Spell each id in one "
                "way."
            )
    elif options.skip_rows is None and width > 1:
        counts = range(min(MAX_EXTRA_HEADER_ROWS, len(rows) - 2), 0, -1)
        if count := next((n for n in counts if _are_headings(rows[:n], rows[n:], options)), 0):
            subject = "row looks" if count == 1 else f"{count} rows look"
            # Rows are numbered from 0, and --skip-rows does not count the header.
            skip = numbers[count - 1] + (0 if layout.has_header else 1)
            yield doubt(
                f"In --{table}, the first {subject} like headings rather than data. To skip "
                f"the headings, give --skip-rows {table}={skip}. If every row is data, give "
                f"--skip-rows {table}=0."
            )


def _are_headings(
    top: Sequence[Sequence[str]], below: Sequence[Sequence[str]], options: ReadOptions
) -> bool:
    """Whether the `top` rows look like more header rows, given the rows `below` them.

    Survey tools write questions, codes or units below the header, where they pass for data.
    """
    is_rule = all(re.fullmatch("--+", cell) for cell in top[-1])
    # SQL Server's sqlcmd underlines its header with dashes, and Qualtrics adds a row of JSON.
    if is_rule or top[-1][0].startswith('{"ImportId"'):
        return True

    def holds_value(cell: str) -> bool:
        return bool(cell) and cell not in options.missing and cell.lower() not in _NO_ANSWERS

    columns = [set(filter(holds_value, column)) for column in zip(*below, strict=True)]
    numeric = [
        position
        for position, values in enumerate(columns)
        if values and all(map(looks_like_number, values))
    ]
    for row in top:
        above_numbers = [row[position] for position in numeric if holds_value(row[position])]
        has_words = above_numbers and all(re.search(r"[^\W\d]", cell) for cell in above_numbers)
        has_only_dashes = set("".join(row)) == {"-"}  # as a row of units has for plain numbers
        has_question = any(" " in cell and cell.endswith("?") for cell in row)
        recurs_below = any(cell in column for cell, column in zip(row, columns, strict=True))
        if recurs_below or not (has_words or has_question or has_only_dashes):
            return False
    return True
