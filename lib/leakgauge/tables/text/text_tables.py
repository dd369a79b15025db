"""A table in text files, each of which has its own layout."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from leakgauge.errors import InputError
from leakgauge.runs.storage import Entry, Location
from leakgauge.tables import doubts, odd_lines
from leakgauge.tables.assembly import TablePart, assemble, union_of_parts
from leakgauge.tables.columns.selection import ColumnSelection
from leakgauge.tables.folders.listing import partition_columns
from leakgauge.tables.schema import ReadOptions, Schema
from leakgauge.tables.table import Table, empty_table
from leakgauge.tables.text import spark_reading
from leakgauge.tables.text.file_start import FileStart
from leakgauge.tables.text.layout import TextLayout
from leakgauge.tables.text.layout_detection import detect_layout

MIN_SPLIT_BYTES = 32 << 20  # a smaller text file is not worth splitting among tasks


def open_text(
    named: Location, entries: Sequence[Entry], schema: Schema, options: ReadOptions
) -> Table:
    """Open text files. Those with the same layout form a group, which is read as one part."""
    source, layouts = str(named), {}
    for file in (entry.location for entry in entries if entry.size):
        head, partitions = FileStart.read(file.read_bytes), list(partition_columns(file, named))
        if layout := detect_layout(head, schema, options, str(file), partitions):
            layouts[file] = layout
    require_rows(list(layouts.values()), schema, source)
    groups = defaultdict(list)
    for file, layout in layouts.items():
        read_alone = file if layout.skips_first_rows else None
        groups[layout, tuple(partition_columns(file, named).items()), read_alone].append(file)
    large = {
        entry.location
        for entry in entries
        if entry.size >= MIN_SPLIT_BYTES and not entry.location.is_compressed()
    }

    def read(files: list[Location], may_split: bool) -> TablePart:
        layout, levels_up = layouts[files[0]], partition_columns(files[0], named)
        by_line = may_split and not large.isdisjoint(files)
        by_line = by_line and spark_reading.has_one_row_per_line(files, layout, options)
        selection = select_columns(layout, schema, options, str(files[0]))
        return TablePart(
            selection,
            spark_reading.read_text(files, layout, levels_up, selection, options, by_line),
            [doubt for file in files for doubt in doubts_about(layouts[file], selection, options)],
            skipped=odd_lines.above_rows(layout),
            is_text=True,
        )

    def parts(may_split: bool) -> list[TablePart]:
        return [read(files, may_split) for files in groups.values()]

    return replace(
        assemble(parts(False), options, source),
        is_slow_to_read=True,
        split_among_tasks=(lambda: union_of_parts(parts(True), source)) if large else None,
        check_count=partial(_refuse_size_lines, list(layouts.values()), source),
    )


def require_rows(layouts: Sequence[TextLayout], schema: Schema, source: str) -> None:
    if not any(layout.has_rows for layout in layouts):
        raise empty_table(source, "has a header but no rows" if layouts else "is empty", schema)


def select_columns(
    layout: TextLayout, schema: Schema, options: ReadOptions, source: str
) -> ColumnSelection:
    return ColumnSelection.from_positions(
        dict(layout.positions), layout.all_headings, schema, options, source
    )


def doubts_about(
    layout: TextLayout, selection: ColumnSelection, options: ReadOptions
) -> Iterator[str]:
    """The doubts that a file's first rows raise."""

    def sample(position: int) -> list[str]:
        return [row[position] for row in layout.sample.values() if position < len(row)]

    yield from doubts.about_rating_columns(selection, options, sample)
    # Rows are numbered from 0, and --skip-rows does not count the header.
    offset = 0 if layout.has_header else 1
    by_skip = {number + offset: row for number, row in layout.sample.items()}
    yield from doubts.about_first_rows(selection, options, by_skip)


def _refuse_size_lines(layouts: Sequence[TextLayout], source: str, rows: int) -> None:
    """Refuse an edge list whose first line may state its size.

    Only the count of rows shows that.
    """
    stated = [
        layout.stated_edge_count for layout in layouts if layout.stated_edge_count is not None
    ]
    if len(stated) == len(layouts) and rows - len(stated) in (sum(stated), 2 * sum(stated)):
        raise InputError(
            f"the first line of {source} could be an edge, or a header with the numbers of users "
            "and of edges. Say which with --edges-header or --no-edges-header."
        )
