"""The layout of a text table whose columns cannot be found by name, and so go by position."""

from __future__ import annotations

from dataclasses import replace

from leakgauge.errors import InputError
from leakgauge.tables.columns.headings import headings_by_position, match_columns
from leakgauge.tables.schema import SAMPLE_ROWS, WHITESPACE, ReadOptions, quoted
from leakgauge.tables.text import edge_lists
from leakgauge.tables.text.first_rows import DELIMITER_ADVICE, FirstRows
from leakgauge.tables.text.header_search import layout_under_header
from leakgauge.tables.text.layout import TextLayout


def layout_by_position(rows: FirstRows) -> TextLayout:
    """For a table that --no-header names."""
    delimiter, sample = _delimiter_and_sample(rows)
    return _layout_without_header(rows, delimiter, sample, rows.options)


def bare_edge_list_layout(rows: FirstRows) -> TextLayout:
    """For an edge list without a header, or with headings that do not name an edge's ends."""
    options, source = rows.options, rows.source
    delimiter, sample = _delimiter_and_sample(rows)
    fields, first_number = list(sample.values()), min(sample)
    edge_lists.check_first_row(fields, first_number + 1, source)
    has_header = options.edges_header
    if has_header is None:
        has_header = edge_lists.starts_with_header(fields)
    if has_header is None:
        if delimiter == WHITESPACE:  # names that hold spaces are the likelier cause, so try that
            edge_lists.check_ends(fields, source)
        raise edge_lists.header_question(fields[0], source)
    if has_header:
        if len(fields[0]) > 2:
            raise InputError(
                f"{source} has the columns {quoted(fields[0])}. Say which are an edge's "
                "ends with --columns src=NAME,dst=NAME."
            )
        return layout_under_header(rows, first_number, delimiter, edge_lists.FIRST_TWO)
    if not edge_lists.ends_are_named(options):
        edge_lists.check_ends(fields, source)
    layout = _layout_without_header(rows, delimiter, sample, replace(options, no_header=True))
    if options.edges_header is None and options.skip_rows is None:
        # The user has said nothing of the first line, so it may still state the graph's size.
        return replace(layout, stated_edge_count=edge_lists.stated_edge_count(fields))
    return layout


def _delimiter_and_sample(rows: FirstRows) -> tuple[str, dict[int, list[str]]]:
    """The delimiter and the fields of the first rows that --skip-rows leaves."""
    kept = [row for number, row in rows.content.items() if number >= rows.skip_rows]
    if not kept:
        raise InputError(f"--skip-rows leaves no rows of {rows.source}")
    delimiter = rows.delimiter_of(kept[:SAMPLE_ROWS])
    return delimiter, rows.sample_from(rows.skip_rows, delimiter)


def _layout_without_header(
    rows: FirstRows, delimiter: str, sample: dict[int, list[str]], options: ReadOptions
) -> TextLayout:
    fields = list(sample.values())
    headings = headings_by_position(len(fields[0]), rows.schema, options, rows.source)
    added = rows.folder_columns(headings)
    advice = ""
    if len(headings) <= 1:
        advice = f"{DELIMITER_ADVICE} If it starts with a title, give --skip-rows."
    positions = match_columns([*headings, *added], rows.schema, options, rows.source, advice)
    leading_comments = [
        rows.split(row, delimiter)
        for number, row in rows.non_blank.items()
        if rows.skip_rows <= number < min(sample)
    ]
    return TextLayout(
        delimiter,
        tuple(headings),
        tuple(positions.items()),
        has_header=False,
        partitions=tuple(added),
        skipped=tuple(row for number, row in rows.non_blank.items() if number < rows.skip_rows),
        harmless_comments=edge_lists.harmless_comments(leading_comments, fields),
        sample=sample,
    )
