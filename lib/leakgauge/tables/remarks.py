"""Rows that are skipped or look odd without being wrong, and how the user is told of them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from leakgauge.tables.layout import Layout
from leakgauge.tables.schema import MISSING_MARKS, ReadOptions, Schema

MOST_SUBHEADINGS = 3
ID_MARKS = ("NA", "N/A", "#N/A", "NULL", "null", "NaN", "nan", "None", "<NA>", "\\N")

_NUMBER = re.compile(r"[-+]?[\d.,]+")


@dataclass(frozen=True)
class Remark:
    """One kind of such rows. Its sentence holds no cell, since it goes into the report."""

    sentence: str
    skips: bool = True
    is_doubt: bool = False

    def about(self, schema: Schema, count: int) -> str:
        lines = "1 line" if count == 1 else f"{count:,} lines"
        return self.sentence.format(table=schema.name, lines=lines)


TITLE = Remark("The job skipped {lines} above the header of --{table}.")
SKIPPED = Remark("The job skipped {lines} at the top of --{table}, as --skip-rows asks.")
EMPTY = Remark("The job skipped {lines} of --{table} in which every field is empty.")
HEADER = Remark("The job skipped {lines} of --{table} in which its header is repeated.")
COMMENT = Remark("The job skipped {lines} of --{table} as comments, for starting with # or %.")
EDGE_OR_COMMENT = Remark(
    "The job skipped {lines} of --{table} as comments that could also be edges whose first id "
    "starts with # or %. If they are edges, save the file as CSV under the header src,dst; if "
    "they are comments, delete them.",
    is_doubt=True,
)
MARK_AS_ID = Remark(
    "In {lines} of --{table}, a text such as NA or NULL was read as an id like any other. If it "
    "means that the id is unknown, delete those lines.",
    skips=False,
)
ZERO = Remark("The job skipped {lines} of --{table} in which the matrix holds a zero.")

OF_ROWS = (EMPTY, HEADER, COMMENT, EDGE_OR_COMMENT, MARK_AS_ID)  # Spark marks rows by these places

Remarked = tuple[Remark, Sequence[str]]  # with all the lines that it applies to


def above_rows(layout: Layout) -> list[Remarked]:
    """The first lines of a file that are skipped."""
    return [(TITLE, layout.titles), (SKIPPED, layout.skipped)]


def doubts_about_subheadings(layout: Layout, schema: Schema, options: ReadOptions) -> Iterator[str]:
    """Survey tools write questions, codes or units below the header, where they pass for rows."""
    if options.skip_rows is not None or schema.edge_list or layout.width == 1:
        return
    numbered = {
        at: row
        for at, row in layout.sample.items()
        if len(row) == layout.width and tuple(row) != layout.headings
    }
    rows = list(numbered.values())
    for count in range(min(MOST_SUBHEADINGS, len(rows) - 2), 0, -1):
        if _are_headings(rows[:count], rows[count:], options.missing):
            skip = list(numbered)[count - 1] + (0 if layout.has_header else 1)
            subject = (
                "row looks like headings" if count == 1 else f"{count} rows look like headings"
            )
            yield (
                f"In --{schema.name}, the first {subject}, but counted as data. If so, give "
                f"--skip-rows {schema.name}={skip}; if not, give --skip-rows {schema.name}=0."
            )
            return


def _are_headings(top: list[list[str]], below: list[list[str]], missing: Sequence[str]) -> bool:
    """Whether rows have words above every column of numbers, and no cell that comes again."""
    if top[-1][0].startswith('{"ImportId"'):  # by Qualtrics
        return True

    def holds_value(cell: str) -> bool:
        return bool(cell) and cell not in missing and cell.lower() not in MISSING_MARKS

    columns = [set(filter(holds_value, column)) for column in zip(*below, strict=True)]
    of_numbers = [at for at, own in enumerate(columns) if own and all(map(_NUMBER.fullmatch, own))]
    for row in top:
        cells = [row[at] for at in of_numbers if holds_value(row[at])]
        if not cells or not all(re.search(r"[^\W\d]", cell) for cell in cells):
            return False
        if any(cell in column for cell, column in zip(row, columns, strict=True)):
            return False
    return True
