"""Working out a text file's layout from its first bytes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from leakgauge.errors import InputError
from leakgauge.sentences import counted
from leakgauge.tables.formats import detection
from leakgauge.tables.schema import ReadOptions, Schema
from leakgauge.tables.text import edge_lists, header_search, headerless
from leakgauge.tables.text.file_start import MAX_START_ROWS, FileStart, decode, split_into_rows
from leakgauge.tables.text.first_rows import FirstRows
from leakgauge.tables.text.layout import TextLayout


def detect_layout(
    start: FileStart,
    schema: Schema,
    options: ReadOptions,
    source: str,
    partitions: Sequence[str] = (),
) -> TextLayout | None:
    """The layout of a file, or None if the file holds nothing.

    `partitions` are the columns that the folders above the file add.
    """
    detection.refuse_unless_text(start.content, source)
    text, encoding = decode(start.content, options, source)
    rows = split_into_rows(text, start.is_whole, options, by_line=schema.edge_list)
    is_whole = start.is_whole and len(rows) < MAX_START_ROWS
    layout = layout_of_rows(rows, is_whole, schema, options, source, partitions)
    if layout is None:
        return None
    line_end = "\r" if "\r" in text and "\n" not in text else "\n"
    return replace(layout, encoding=encoding, line_end=line_end)


def layout_of_rows(
    rows: Sequence[str],
    is_whole: bool,
    schema: Schema,
    options: ReadOptions,
    source: str,
    partitions: Sequence[str] = (),
) -> TextLayout | None:
    """As `detect_layout`, from a table's first rows. `is_whole` says that it has no more."""
    first_rows = FirstRows(rows, schema, options, source, partitions)
    if not first_rows.content:
        if is_whole:
            return None
        raise InputError(
            f"{source} starts with {counted(len(rows), 'line')} without data; remove them"
        )
    if not is_whole and len(rows) <= first_rows.skip_rows + 1:
        raise InputError(f"the first rows of {source} are too long to be skipped or checked")
    layout = _choose_layout(first_rows)
    if schema.edge_list:
        ends = [position for _, position in layout.positions]
        edge_lists.refuse_split_brackets(layout.sample.values(), ends, source)
    return layout if is_whole else replace(layout, has_rows=True)


def _choose_layout(rows: FirstRows) -> TextLayout:
    if rows.options.no_header:
        return headerless.layout_by_position(rows)
    may_have_header = not (rows.schema.edge_list and rows.options.edges_header is False)
    if may_have_header and (layout := header_search.find_header(rows)):
        return layout
    return headerless.bare_edge_list_layout(rows)
