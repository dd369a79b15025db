"""Finding the header among a text table's first rows, since titles may stand above it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from leakgauge.errors import InputError
from leakgauge.sentences import counted
from leakgauge.tables.columns.headings import is_complete
from leakgauge.tables.schema import quoted
from leakgauge.tables.text import edge_lists
from leakgauge.tables.text.file_start import DELIMITERS
from leakgauge.tables.text.first_rows import DELIMITER_ADVICE, FirstRows
from leakgauge.tables.text.layout import TextLayout

HEADER_WITHIN_LINES = 100


def find_header(rows: FirstRows) -> TextLayout | None:
    """The layout under the first row that names all the required columns.

    If no row does, an edge list gives None, since it needs no header. Any other table is refused.
    """
    may_guess_ends = rows.schema.edge_list and not edge_lists.ends_are_named(rows.options)
    above: list[list[str]] = []
    closest: list[str] = []  # the row that names the most columns, for the error message
    for number, row in list(rows.content.items())[: rows.skip_rows + HEADER_WITHIN_LINES]:
        delimiter = _header_delimiter(rows, row)
        fields = rows.split(row, delimiter)
        found = rows.find_columns(fields)
        if is_complete(found, rows.schema):
            _refuse_data_above(rows, above, fields, number)
            return layout_under_header(rows, number, delimiter, rows.require_columns(fields))
        # Below a line that could be an edge, 'from to' is more likely two users than a header.
        is_after_edge = any(
            _looks_like_data(earlier, len(fields)) or len(list(filter(None, earlier))) == 2
            for earlier in above
        )
        if may_guess_ends and not is_after_edge and edge_lists.find_end_headings(fields):
            below = list(rows.sample_from(number + 1, delimiter).values())
            if ends := edge_lists.find_end_headings(fields, below):
                return layout_under_header(rows, number, delimiter, ends)
        if not closest or len(found) > len(rows.find_columns(closest)):
            closest = fields
        if number >= rows.skip_rows:
            above.append(fields)
    if not may_guess_ends:
        rows.require_columns(closest, _missing_column_advice(rows, closest))  # which raises
    return None


def layout_under_header(
    rows: FirstRows, number: int, delimiter: str, positions: dict[str, int]
) -> TextLayout:
    """The layout if the row with this number is the header, with the columns at `positions`."""
    first_data = max(number, rows.skip_rows) + 1
    sample = rows.sample_from(first_data, delimiter)
    fields = rows.split(rows.content[number], delimiter)
    header = _fit_header_to_rows(rows, fields, sample, number)
    shift = len(header) - len(fields)  # of the columns that folders add, which follow the header's
    return TextLayout(
        delimiter,
        tuple(header),
        tuple(
            (name, position if position < len(fields) else position + shift)
            for name, position in positions.items()
        ),
        has_header=True,
        partitions=tuple(rows.folder_columns(fields)),
        lines_above=number,
        titles=tuple(row for line, row in rows.non_blank.items() if line < number),
        skipped=tuple(row for line, row in rows.non_blank.items() if number < line < first_data),
        has_rows=max(rows.non_blank) >= first_data,
        sample=sample,
    )


def _header_delimiter(rows: FirstRows, row: str) -> str:
    """The delimiter that gives the most wanted columns, since a heading may hold another one."""
    given = rows.options.delimiter
    fields = {mark: rows.split(row, mark) for mark in [*filter(None, [given]), *DELIMITERS]}
    found = {mark: len(rows.find_columns(fields[mark])) for mark in fields}
    best = max(fields, key=lambda mark: (found[mark], mark == given, len(fields[mark])))
    return best if found[best] else rows.delimiter_of([row])


def _missing_column_advice(rows: FirstRows, fields: Sequence[str]) -> str:
    """What else to try if a column is missing, apart from giving its name."""
    advice = (
        f" If it has no header, give --no-header {rows.schema.name}, and positions from 1 in "
        "place of the names."
    )
    return advice + DELIMITER_ADVICE if len(fields) == 1 else advice


def _refuse_data_above(
    rows: FirstRows, above: Sequence[list[str]], header: list[str], number: int
) -> None:
    """Refuse a file in which the lines above the header may be more than titles."""
    if rows.schema.wide:
        # Profiles need only the heading 'user', and that may be a mere value in a row below the
        # real header. If a line above looks like a header, the error is that it lacks the column.
        full = [row for row in above if len(row) == len(header) > 1 and all(row[1:])]
        if full and not _looks_like_data(full[0], len(header)):
            rows.require_columns(full[0])
    if any(_looks_like_data(row, len(header)) for row in above):
        raise InputError(
            f"{rows.source} seems to have rows above its header on line {number + 1}. Move "
            f"the header to the top, or skip them with --skip-rows {rows.schema.name}={number}."
        )


def _fit_header_to_rows(
    rows: FirstRows, header: list[str], sample: dict[int, list[str]], number: int
) -> list[str]:
    """Trim or pad the header if only it, or only the rows, end in a separator.

    Any other difference in width between the header and all the sampled rows is refused.
    """
    widths = {len(row) for row in sample.values()}
    if len(widths) != 1 or (width := widths.pop()) == len(header):
        return header
    if width < len(header) and not any(header[width:]):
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
        f"the header of {rows.source} on line {number + 1} has {counted(len(header), 'heading')}, "
        f"{quoted(header, most=5)}, but its first rows all have {counted(width, 'field')}. {advice}"
    )


def _looks_like_data(fields: list[str], width: int) -> bool:
    """Whether a line above the header looks like a row rather than a title."""
    return len(fields) == width and all(fields) and bool(re.fullmatch(r"\S*[\d@]\S*", fields[0]))
