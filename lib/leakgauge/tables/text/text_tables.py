"""A table in text files, each of which has its own layout."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from leakgauge.errors import InputError
from leakgauge.runs.storage import Entry, Location
from leakgauge.tables import doubts, remarks
from leakgauge.tables.assembly import Piece, assemble, united_rows
from leakgauge.tables.columns.selection import Selection
from leakgauge.tables.folders.listing import partitions_of
from leakgauge.tables.schema import ReadOptions, Schema
from leakgauge.tables.table import Table, empty_table
from leakgauge.tables.text import spark_reading
from leakgauge.tables.text.head import Head
from leakgauge.tables.text.layout import Layout, detect_layout

LEAST_SHARED_BYTES = 32 << 20  # of a text file that is worth sharing among tasks


def open_text(
    named: Location, entries: Sequence[Entry], schema: Schema, options: ReadOptions
) -> Table:
    source, layouts = str(named), {}
    for file in (entry.location for entry in entries if entry.size):
        head, partitions = Head.read(file.read_bytes), list(partitions_of(file, named))
        if layout := detect_layout(head, schema, options, str(file), partitions):
            layouts[file] = layout
    require_rows(list(layouts.values()), schema, source)
    together = defaultdict(list)
    for file, layout in layouts.items():
        apart = file if layout.skips_first_rows else None
        together[layout, tuple(partitions_of(file, named).items()), apart].append(file)
    large = {
        own.location
        for own in entries
        if own.size >= LEAST_SHARED_BYTES and not own.location.is_compressed()
    }

    def read(files: list[Location], shares: bool) -> Piece:
        layout, heights = layouts[files[0]], partitions_of(files[0], named)
        by_line = shares and not large.isdisjoint(files)
        by_line = by_line and spark_reading.has_a_row_a_line(files, layout, options)
        selection = select(layout, schema, options, str(files[0]))
        return Piece(
            selection,
            spark_reading.read_text(files, layout, heights, selection, options, by_line),
            [doubt for own in files for doubt in doubts_about(layouts[own], selection, options)],
            skipped=remarks.above_rows(layout),
            is_text=True,
        )

    def pieces(shares: bool) -> list[Piece]:
        return [read(files, shares) for files in together.values()]

    return replace(
        assemble(pieces(False), options, source),
        is_slow=True,
        shared=(lambda: united_rows(pieces(True), source)) if large else None,
        check_count=partial(_refuse_size_lines, list(layouts.values()), source),
    )


def require_rows(layouts: Sequence[Layout], schema: Schema, source: str) -> None:
    if not any(layout.has_rows for layout in layouts):
        raise empty_table(source, "has a header but no rows" if layouts else "is empty", schema)


def select(layout: Layout, schema: Schema, options: ReadOptions, source: str) -> Selection:
    return Selection.at(dict(layout.positions), layout.all_headings, schema, options, source)


def doubts_about(layout: Layout, selection: Selection, options: ReadOptions) -> Iterator[str]:
    """Those that a file's first rows raise."""

    def sample(at: int) -> list[str]:
        return [row[at] for row in layout.sample.values() if at < len(row)]

    yield from doubts.about_columns(selection, options, sample)
    by_skip = {number + (not layout.has_header): row for number, row in layout.sample.items()}
    yield from doubts.about_rows(selection, options, by_skip)


def _refuse_size_lines(layouts: Sequence[Layout], source: str, rows: int) -> None:
    """Only the count of an edge list's rows shows that its first line may be no edge."""
    stated = [own.stated_edges for own in layouts if own.stated_edges is not None]
    if len(stated) == len(layouts) and rows - len(stated) in (sum(stated), 2 * sum(stated)):
        raise InputError(
            f"the first line of {source} could be an edge, or a header with the numbers of users "
            "and of edges. Say which with --edges-header or --no-edges-header."
        )
