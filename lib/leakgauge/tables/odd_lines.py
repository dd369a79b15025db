"""Lines that are skipped or look odd without being wrong, and the warning for each kind."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from leakgauge.sentences import as_note, counted
from leakgauge.tables.schema import Schema
from leakgauge.tables.text.layout import TextLayout

# Texts that usually mean "unknown", and so are odd as ids.
ID_MARKS = ("NA", "N/A", "#N/A", "NULL", "null", "NaN", "nan", "None", "<NA>", "\\N")


@dataclass(frozen=True)
class OddLineKind:
    """One kind of odd line. Its warning quotes no cell, because it goes into the report."""

    template: str
    skips: bool = True  # whether such lines are left out of the table
    is_doubt: bool = False  # whether they keep an audit from passing

    def warning(self, schema: Schema, count: int) -> str:
        return self.template.format(table=schema.name, lines=counted(count, "line"))


# These lines hold nothing about anyone, so skipping them cannot hide a risk.
TITLE = OddLineKind(as_note("The job skipped {lines} above the header of --{table}."))
NOTE_BELOW = OddLineKind(as_note("The job skipped {lines} of notes below the table of --{table}."))
EMPTY = OddLineKind(as_note("The job skipped {lines} of --{table} in which every field is empty."))
HEADER = OddLineKind(
    as_note("The job skipped {lines} of --{table} in which its header is repeated.")
)
COMMENT = OddLineKind(
    as_note("The job skipped {lines} of --{table} as comments, which start with # or %.")
)

# These may be data that the audit lacks or has misread.
SKIPPED = OddLineKind(
    "The job skipped {lines} at the top of --{table}, as --skip-rows asks. The verdict does not "
    "cover any data there."
)
EDGE_OR_COMMENT = OddLineKind(
    "The job skipped {lines} of --{table} as comments that could also be edges whose first id "
    "starts with # or %. If they are edges, save the file as CSV under the header src,dst. If "
    "they are comments, delete them.",
    is_doubt=True,
)
MARK_AS_ID = OddLineKind(
    "In {lines} of --{table}, a text such as NA or NULL was read as an ordinary id. If it means "
    "that the id is unknown, different people or things were merged into one: delete those lines.",
    skips=False,
)
# Several such rows are people whose value is "Total". One alone may be the table's totals.
WORDED_AS_TOTALS = OddLineKind(
    as_note("The job read {lines} of --{table} that start with a word such as Total as people."),
    skips=False,
)
ZERO = OddLineKind(
    "The job skipped {lines} of --{table} in which the matrix holds a zero. If a zero stands for "
    "an edge, the audit lacks those edges: give all the edges as CSV."
)

# While Spark reads a table, it gives each odd row its kind's index here, in the column `_odd_kind`.
FOUND_BY_SPARK = (EMPTY, HEADER, COMMENT, EDGE_OR_COMMENT, MARK_AS_ID, WORDED_AS_TOTALS)

OddLines = tuple[OddLineKind, Sequence[str]]  # a kind, and the text of all its lines


def above_rows(layout: TextLayout) -> list[OddLines]:
    """The lines at the top of a file that are skipped."""
    return [(TITLE, layout.titles), (SKIPPED, layout.skipped)]
