"""The columns of a table that a job writes out again, and so reads just as they were typed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from leakgauge.errors import InputError
from leakgauge.tables import checks
from leakgauge.tables.columns.headings import refuse_repeats
from leakgauge.tables.schema import INDEX_HEADING, NO_HEADING, Schema, plain, quoted

MAX_COLUMNS = 5_000
PREFIX = "copy_"


@dataclass(frozen=True)
class FileColumn:
    heading: str
    role: str | None  # the name of the schema's column that it is
    copy: str | None  # the name under which its cells are read as typed

    @property
    def is_nameless(self) -> bool:
        """Such a column mostly holds row numbers, which would give the input's order away."""
        return self.role is None and self.copy is None


def file_columns(
    headings: Sequence[str], positions: Mapping[str, int], schema: Schema, source: str
) -> list[FileColumn]:
    """One for each heading, if the schema copies any."""
    if not schema.copies_others:
        return []
    if len(headings) > MAX_COLUMNS:
        raise InputError(
            f"{source} has {len(headings):,} columns, which is past the limit of {MAX_COLUMNS:,}"
        )
    known = {column.name: column for column in schema.columns}
    roles = {at: known[name] for name, at in positions.items()}
    columns = []
    for at, heading in enumerate(headings):
        if role := roles.get(at):
            copy = f"{PREFIX}of_{role.name}" if role.is_copied else None
        elif any(form.fullmatch(heading.strip()) for form in (NO_HEADING, INDEX_HEADING)):
            copy = None
        else:
            copy = PREFIX + plain(heading).encode().hex()
        columns.append(FileColumn(heading, role.name if role else None, copy))
    refuse_repeats([column.heading for column in columns if column.copy], source)
    return columns


def united(of_files: Sequence[Sequence[FileColumn]]) -> tuple[FileColumn, ...]:
    """The columns of several files, as the first file that has each one spells it."""
    first: dict[str, FileColumn] = {}
    for column in (column for own in of_files for column in own):
        first.setdefault(column.role or column.copy or column.heading, column)
    return tuple(first.values())


def check_types(frame: DataFrame, columns: Sequence[FileColumn], source: str) -> None:
    """The copies among a typed table's columns _0, _1 and so on keep their types."""
    types = {field.name: field.dataType for field in frame.schema}
    for at, column in enumerate(columns):
        if column.copy and not isinstance(kind := types[f"_{at}"], _PLAIN_TYPES):
            raise InputError(
                f"column {quoted([column.heading])} of {source} holds {kind.simpleString()}, "
                "which a CSV file cannot. Turn it into text, or name it in --drop."
            )


def checked(rows: DataFrame) -> tuple[list[str], list[checks.Fault]]:
    """The copies among a table's columns, and their faults."""
    names = [name for name in rows.columns if name.startswith(PREFIX)]
    if not names or "_delimiter" not in rows.columns:
        return names, []
    return names, [checks.garbled(F.expr(f"array({', '.join(names)})"))]


_PLAIN_TYPES = (
    T.StringType,
    T.NumericType,
    T.BooleanType,
    T.DateType,
    T.TimestampType,
    T.TimestampNTZType,
)
