"""The columns that a job such as `anonymize` writes out again, and so reads without any change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from leakgauge.errors import InputError
from leakgauge.tables import checks
from leakgauge.tables.columns.headings import refuse_repeats
from leakgauge.tables.schema import INDEX_HEADING, NO_HEADING, Schema, normalized_heading, quoted

MAX_COLUMNS = 5_000
PREFIX = "copy_"


@dataclass(frozen=True)
class FileColumn:
    """One column of the user's file."""

    heading: str
    role: str | None  # the name of the schema's column that it stands for, if any
    copy: str | None  # the name of the Spark column with its unchanged cells, if they are kept

    @property
    def is_nameless(self) -> bool:
        """Whether it is dropped for having no heading of its own.

        Such a column mostly holds row numbers, which would give the input's order away.
        """
        return self.role is None and self.copy is None


def file_columns(
    headings: Sequence[str], positions: Mapping[str, int], schema: Schema, source: str
) -> list[FileColumn]:
    """A `FileColumn` for each heading. There are none unless `schema.copies_others`."""
    if not schema.copies_others:
        return []
    if len(headings) > MAX_COLUMNS:
        raise InputError(
            f"{source} has {len(headings):,} columns, which is past the limit of {MAX_COLUMNS:,}"
        )
    known = {column.name: column for column in schema.columns}
    roles = {position: known[name] for name, position in positions.items()}
    columns = []
    for position, heading in enumerate(headings):
        if role := roles.get(position):
            copy = f"{PREFIX}of_{role.name}" if role.is_copied else None
        elif any(form.fullmatch(heading.strip()) for form in (NO_HEADING, INDEX_HEADING)):
            copy = None
        else:
            copy = (
                PREFIX + normalized_heading(heading).encode().hex()
            )  # a name that Spark can always parse
        columns.append(FileColumn(heading, role.name if role else None, copy))
    refuse_repeats([column.heading for column in columns if column.copy], source)
    return columns


def merge_columns(columns_by_file: Sequence[Sequence[FileColumn]]) -> tuple[FileColumn, ...]:
    """The columns of several files, as the first file that has each one spells it."""
    first: dict[str, FileColumn] = {}
    for column in (column for columns in columns_by_file for column in columns):
        first.setdefault(column.role or column.copy or column.heading, column)
    return tuple(first.values())


def check_types(frame: DataFrame, columns: Sequence[FileColumn], source: str) -> None:
    """Refuse a copied column of a type that CSV cannot hold, since copies keep their types.

    The frame's columns are named by their positions: _0, _1 and so on.
    """
    types = {field.name: field.dataType for field in frame.schema}
    for position, column in enumerate(columns):
        if column.copy and not isinstance(kind := types[f"_{position}"], _PLAIN_TYPES):
            raise InputError(
                f"column {quoted([column.heading])} of {source} holds {kind.simpleString()}, "
                "which a CSV file cannot. Turn it into text, or name it in --drop."
            )


def names_and_faults(rows: DataFrame) -> tuple[list[str], list[checks.RowFault]]:
    """The names of the copied columns among these rows, and the faults to look for in them."""
    names = [name for name in rows.columns if name.startswith(PREFIX)]
    if not names or "_delimiter" not in rows.columns:
        return names, []
    return names, [checks.unreadable_characters(F.expr(f"array({', '.join(names)})"))]


_PLAIN_TYPES = (
    T.StringType,
    T.NumericType,
    T.BooleanType,
    T.DateType,
    T.TimestampType,
    T.TimestampNTZType,
)
