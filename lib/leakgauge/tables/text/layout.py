"""How a text file is laid out, told from its first bytes: encoding, delimiter and header."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from leakgauge.errors import InputError
from leakgauge.tables.columns.headings import (
    added_by_folders,
    by_position,
    find_columns,
    is_complete,
    match_columns,
)
from leakgauge.tables.formats import detection
from leakgauge.tables.schema import SAMPLE_ROWS, WHITESPACE, ReadOptions, Schema, quoted
from leakgauge.tables.text import edge_lists
from leakgauge.tables.text.head import (
    BLANK,
    DELIMITERS,
    EDGE_DATA,
    HEAD_ROWS,
    Head,
    decode,
    first_rows,
    sniff_delimiter,
    split,
)

HEADER_WITHIN_LINES = 100
_NAME_DELIMITER = " If its fields are parted by spaces or other marks, give --delimiter."


@dataclass(frozen=True)
class Layout:
    """Files with equal layouts are read together."""

    delimiter: str
    headings: tuple[str, ...]  # one for each field of a row; its position, if there is no header
    positions: tuple[tuple[str, int], ...]  # of the schema's columns, among `all_headings`
    has_header: bool
    partitions: tuple[str, ...] = ()  # the columns that the folders above it add
    encoding: str = "utf-8"
    line_end: str = "\n"  # a carriage return before a line feed is trimmed as space
    lines_above: int = 0  # all that stand above the header
    titles: tuple[str, ...] = ()  # those of them that hold something
    skipped: tuple[str, ...] = ()  # the rows below any header that --skip-rows names
    has_rows: bool = True
    stated_edges: int | None = None  # by a first line that may be the size of the graph
    harmless_comments: tuple[str, ...] = ()
    # The first rows below any header, by their numbers from 0.
    sample: dict[int, list[str]] = field(default_factory=dict, compare=False)

    @property
    def width(self) -> int:
        return len(self.headings)

    @property
    def all_headings(self) -> tuple[str, ...]:
        return (*self.headings, *self.partitions)

    @property
    def skips_first_rows(self) -> bool:
        return bool(self.lines_above or self.skipped)


def detect_layout(
    head: Head, schema: Schema, options: ReadOptions, source: str, partitions: Sequence[str] = ()
) -> Layout | None:
    """The layout of a file that starts with `head`, or None if it holds nothing."""
    detection.refuse_unless_text(head.content, source)
    text, encoding = decode(head.content, options, source)
    rows = first_rows(text, head.is_whole, options, by_line=schema.edge_list)
    is_whole = head.is_whole and len(rows) < HEAD_ROWS
    layout = layout_of_rows(rows, is_whole, schema, options, source, partitions)
    line_end = "\r" if "\r" in text and "\n" not in text else "\n"
    return layout and replace(layout, encoding=encoding, line_end=line_end)


def layout_of_rows(
    rows: Sequence[str],
    is_whole: bool,
    schema: Schema,
    options: ReadOptions,
    source: str,
    partitions: Sequence[str] = (),
) -> Layout | None:
    """The same for a table's first rows as text. `is_whole` says that it has no more."""
    start = _Start(rows, schema, options, source, partitions)
    if not start.filled:
        if is_whole:
            return None
        raise InputError(f"{source} starts with {len(rows):,} lines that hold no row; remove them")
    if not is_whole and len(rows) <= (options.skip_rows or 0) + 1:
        raise InputError(f"the first rows of {source} are too long to be skipped or checked")
    layout = start.layout()
    return layout if is_whole else replace(layout, has_rows=True)


class _Start:
    """The first rows of one table, and the search for its header."""

    def __init__(
        self,
        rows: Sequence[str],
        schema: Schema,
        options: ReadOptions,
        source: str,
        partitions: Sequence[str],
    ) -> None:
        self.schema, self.options, self.source = schema, options, source
        self.partitions, self.skip = partitions, options.skip_rows or 0
        self.written = {number: row for number, row in enumerate(rows) if row.strip(BLANK)}
        self.filled = self.written
        if schema.edge_list:
            self.filled = {
                number: re.sub(EDGE_DATA, "", row)
                for number, row in self.written.items()
                if not row.lstrip().startswith(edge_lists.COMMENT_MARKS)
            }

    def layout(self) -> Layout:
        options, is_edge_list = self.options, self.schema.edge_list
        if options.no_header:
            return self._by_position()
        may_have_header = not (is_edge_list and options.edges_header is False)
        if may_have_header and (layout := self._find_header()):
            return layout
        return self._bare_edge_list()

    def _split(self, row: str, delimiter: str) -> list[str]:
        return split(row, delimiter, self.options)

    def _fields_from(self, first: int, delimiter: str) -> dict[int, list[str]]:
        numbers = [number for number in self.filled if number >= first]
        kept = numbers if self.schema.edge_list else numbers[:SAMPLE_ROWS]
        return {number: self._split(self.filled[number], delimiter) for number in kept}

    def _added(self, fields: Sequence[str]) -> list[str]:
        return added_by_folders(fields, self.partitions)

    def _find(self, fields: Sequence[str]) -> dict[str, int]:
        return find_columns([*fields, *self._added(fields)], self.schema, self.options)

    def _match(self, fields: Sequence[str], advice: str = "") -> dict[str, int]:
        headings = [*fields, *self._added(fields)]
        return match_columns(headings, self.schema, self.options, self.source, advice)

    def _delimiter_of(self, rows: list[str]) -> str:
        """--delimiter holds for the files that have it."""
        given = self.options.delimiter
        if given and len(self._split(rows[0], given)) > 1:
            return given
        return sniff_delimiter(rows, WHITESPACE if self.schema.edge_list else given or ",")

    def _header_delimiter(self, row: str) -> str:
        """That which gives the most of the wanted columns, since a heading may hold the others."""
        given = self.options.delimiter
        cuts = {own: self._split(row, own) for own in [*filter(None, [given]), *DELIMITERS]}
        found = {own: len(self._find(fields)) for own, fields in cuts.items()}
        best = max(cuts, key=lambda own: (found[own], own == given, len(cuts[own])))
        return best if found[best] else self._delimiter_of([row])

    def _find_header(self) -> Layout | None:
        """Only an edge list may turn out to have none."""
        may_guess_ends = self.schema.edge_list and not edge_lists.are_mapped(self.options)
        above: list[list[str]] = []
        closest: list[str] = []
        for number, row in list(self.filled.items())[: self.skip + HEADER_WITHIN_LINES]:
            delimiter = self._header_delimiter(row)
            fields = self._split(row, delimiter)
            found = self._find(fields)
            if is_complete(found, self.schema):
                self._check_above(above, fields, number)
                return self._under_header(number, delimiter, self._match(fields))
            # Below a line that could be an edge, 'from to' is more likely two users than a header.
            is_after_edge = any(
                _is_data(own, len(fields)) or len(list(filter(None, own))) == 2 for own in above
            )
            if may_guess_ends and not is_after_edge and edge_lists.named_ends(fields):
                below = list(self._fields_from(number + 1, delimiter).values())
                if ends := edge_lists.named_ends(fields, below):
                    return self._under_header(number, delimiter, ends)
            if not closest or len(found) > len(self._find(closest)):
                closest = fields
            if number >= self.skip:
                above.append(fields)
        if not may_guess_ends:
            self._match(closest, self._other_causes(closest))
        return None

    def _other_causes(self, fields: Sequence[str]) -> str:
        """Why else a column may not have been found."""
        advice = (
            f" If it has no header, give --no-header {self.schema.name}, and positions from 1 in "
            "place of the names."
        )
        return advice + _NAME_DELIMITER if len(fields) == 1 else advice

    def _check_above(self, above: Sequence[list[str]], header: list[str], number: int) -> None:
        if self.schema.wide:  # 'user' may be a value, below a header that lacks it
            full = [row for row in above if len(row) == len(header) > 1 and all(row[1:])]
            if full and not _is_data(full[0], len(header)):
                self._match(full[0])
        if any(_is_data(row, len(header)) for row in above):
            raise InputError(
                f"{self.source} seems to have rows above its header on line {number + 1}. Move "
                f"the header to the top, or skip them with --skip-rows {self.schema.name}={number}."
            )

    def _under_header(self, number: int, delimiter: str, positions: dict[str, int]) -> Layout:
        first = max(number, self.skip) + 1
        sample = self._fields_from(first, delimiter)
        fields = self._split(self.filled[number], delimiter)
        header = self._fitted(fields, sample, number)
        return Layout(
            delimiter,
            tuple(header),
            tuple(
                (name, at if at < len(fields) else at - len(fields) + len(header))
                for name, at in positions.items()
            ),
            has_header=True,
            partitions=tuple(self._added(fields)),
            lines_above=number,
            titles=tuple(row for at, row in self.written.items() if at < number),
            skipped=tuple(row for at, row in self.written.items() if number < at < first),
            has_rows=max(self.written) >= first,
            sample=sample,
        )

    def _fitted(self, header: list[str], sample: dict[int, list[str]], number: int) -> list[str]:
        """The header at the rows' width, where only it or only they end in a separator."""
        widths = {len(row) for row in sample.values()}
        if len(widths) != 1 or (width := widths.pop()) == len(header):
            return header
        if width < len(header) and not any(header[width:]):
            return header[:width]
        texts = [self.filled[at] for at in sample]
        has_row_names = all(re.match(r'"\d+"', row) for row in texts)  # as R writes them
        surplus = [cell for row in sample.values() for cell in row[len(header) :]]
        if surplus and not any(surplus) and not has_row_names:
            return header + [""] * (width - len(header))
        if len(sample) == 1 or any(row.count('"') % 2 or '\\"' in row for row in texts):
            return header  # the fault is as likely the row's, and reading it will tell
        advice = "Give it one heading for each field."
        if width == len(header) + 1:
            advice += " If each row starts with its name, as R writes it, add a heading in front."
        raise InputError(
            f"the header of {self.source} on line {number + 1} has {len(header):,} headings, "
            f"{quoted(header, most=5)}, but its first rows all have {width:,} fields. {advice}"
        )

    def _unskipped(self) -> tuple[str, dict[int, list[str]]]:
        """The delimiter and the fields of a table in which no header was found."""
        rows = [row for number, row in self.filled.items() if number >= self.skip]
        if not rows:
            raise InputError(f"--skip-rows leaves no rows of {self.source}")
        delimiter = self._delimiter_of(rows[:SAMPLE_ROWS])
        return delimiter, self._fields_from(self.skip, delimiter)

    def _without_header(
        self, delimiter: str, sample: dict[int, list[str]], options: ReadOptions
    ) -> Layout:
        rows = list(sample.values())
        headings = by_position(len(rows[0]), self.schema, options, self.source)
        added = self._added(headings)
        advice = f"{_NAME_DELIMITER} If it starts with a title, give --skip-rows."
        positions = match_columns(
            [*headings, *added], self.schema, options, self.source, "" if headings[1:] else advice
        )
        comments = [
            self._split(row, delimiter)
            for number, row in self.written.items()
            if self.skip <= number < min(sample)
        ]
        return Layout(
            delimiter,
            tuple(headings),
            tuple(positions.items()),
            has_header=False,
            partitions=tuple(added),
            skipped=tuple(row for number, row in self.written.items() if number < self.skip),
            harmless_comments=edge_lists.harmless_comments(comments, rows),
            sample=sample,
        )

    def _by_position(self) -> Layout:
        return self._without_header(*self._unskipped(), self.options)

    def _bare_edge_list(self) -> Layout:
        """One without a header, or with headings that say nothing."""
        (delimiter, sample), has_header = self._unskipped(), self.options.edges_header
        rows, first = list(sample.values()), min(sample)
        edge_lists.check_first_row(rows, first + 1, self.source)
        is_unsettled = has_header is None and self.options.skip_rows is None
        if has_header is None and (has_header := edge_lists.starts_with_header(rows)) is None:
            if delimiter == WHITESPACE:  # names with spaces are the likelier cause
                edge_lists.check_ends(rows, self.source)
            raise edge_lists.header_question(rows[0], self.source)
        if has_header:
            if len(rows[0]) > 2:
                raise InputError(
                    f"{self.source} has the columns {quoted(rows[0])}. Say which are an edge's "
                    "ends with --columns src=NAME,dst=NAME."
                )
            return self._under_header(first, delimiter, edge_lists.FIRST_TWO)
        if not edge_lists.are_mapped(self.options):
            edge_lists.check_ends(rows, self.source)
        layout = self._without_header(delimiter, sample, replace(self.options, no_header=True))
        return replace(layout, stated_edges=edge_lists.stated_edges(rows) if is_unsettled else None)


def _is_data(fields: list[str], width: int) -> bool:
    """Whether a line above the header looks like a row rather than a title."""
    return len(fields) == width and all(fields) and bool(re.fullmatch(r"\S*[\d@]\S*", fields[0]))
