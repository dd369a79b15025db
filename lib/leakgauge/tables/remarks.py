"""Rows that are skipped or look odd without being wrong, and how the user is told of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from leakgauge.tables.schema import Schema
from leakgauge.tables.text.layout import Layout

ID_MARKS = ("NA", "N/A", "#N/A", "NULL", "null", "NaN", "nan", "None", "<NA>", "\\N")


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
