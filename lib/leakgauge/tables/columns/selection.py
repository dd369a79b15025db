"""Which of a table's columns are read, and what the user must be told of the others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from leakgauge.sentences import as_note, counted
from leakgauge.tables.columns import copies, profiles
from leakgauge.tables.columns.headings import (
    added_by_folders,
    find_columns,
    headings_by_position,
    is_complete,
    match_columns,
)
from leakgauge.tables.schema import (
    Column,
    ReadOptions,
    Schema,
    normalized_heading,
    quoted,
)
from leakgauge.tables.text import edge_lists

MAX_NAMED_COLUMNS = 20


@dataclass(frozen=True)
class ColumnSelection:
    """Which columns a schema takes from the files that have these headings, by position from 0."""

    schema: Schema
    headings: tuple[str, ...]
    positions: dict[str, int]  # of the schema's columns
    columns: tuple[copies.FileColumn, ...]  # all the file's, if `schema.copies_others`
    attributes: dict[int, str]  # the attribute at each position, if `schema.wide`

    @classmethod
    def from_positions(
        cls,
        positions: Mapping[str, int],
        headings: Sequence[str],
        schema: Schema,
        options: ReadOptions,
        source: str,
    ) -> ColumnSelection:
        """For a table in which the schema's columns have been found already."""
        columns = copies.file_columns(headings, positions, schema, source)
        attributes = profiles.attribute_columns(headings, options, source) if schema.wide else {}
        return cls(schema, tuple(headings), dict(positions), tuple(columns), attributes)

    @classmethod
    def from_names(
        cls,
        names: Sequence[str],
        schema: Schema,
        options: ReadOptions,
        source: str,
        partitions: Iterable[str] = (),
    ) -> ColumnSelection:
        """Find the schema's columns in a typed table, such as Parquet, which always has names.

        `partitions` are the columns that the folders above the file add.
        """
        if options.no_header:
            names = headings_by_position(len(names), schema, options, source)
        headings = [*names, *added_by_folders(names, partitions)]
        positions = {}
        may_guess_ends = schema.edge_list and not edge_lists.ends_are_named(options)
        if may_guess_ends and not is_complete(find_columns(headings, schema, options), schema):
            positions = edge_lists.find_end_headings(headings)
        positions = positions or match_columns(headings, schema, options, source)
        return cls.from_positions(positions, headings, schema, options, source)

    @property
    def parsed(self) -> list[int]:
        """The columns that become ids, values or numbers."""
        unread = {column.name for column in self.schema.columns if column.kind == "unread"}
        return [
            *(position for name, position in self.positions.items() if name not in unread),
            *self.attributes,
        ]

    @property
    def copied(self) -> dict[int, str]:
        """The columns that are kept unchanged, each with the name of its copy."""
        return {
            position: column.copy for position, column in enumerate(self.columns) if column.copy
        }

    @property
    def wanted(self) -> list[int]:
        """All the columns that are read."""
        return sorted({*self.parsed, *self.copied})

    @property
    def ignored(self) -> list[int]:
        """The columns that are not read.

        A job that copies the other columns ignores none, and has its own warning about those that
        it drops.
        """
        known = {*self.positions.values(), *self.attributes}
        unknown = [position for position in range(len(self.headings)) if position not in known]
        return [] if self.schema.copies_others else unknown

    def display_name(self, position: int) -> str:
        return self.headings[position] or f"column {position + 1}"

    @property
    def lacking(self) -> list[Column]:
        """The schema's optional columns that the file does not have."""
        return [column for column in self.schema.columns if column.name not in self.positions]


def warnings_about_columns(
    selections: Sequence[ColumnSelection], options: ReadOptions
) -> Iterator[str]:
    """Warnings about the columns of one table's files that were renamed or ignored."""
    schema = selections[0].schema
    unmapped = [column for column in schema.columns if not options.given_for(schema, column)]
    for selection, column in product(selections, unmapped):
        position = selection.positions.get(column.name)
        heading = "" if position is None else selection.headings[position]
        if normalized_heading(heading) in column.aliases:
            yield as_note(f"In --{schema.name}, {heading!r} was read as the column {column.name}.")
    ignored = list(
        dict.fromkeys(
            selection.display_name(position)
            for selection in selections
            for position in selection.ignored
        )
    )
    if not ignored:
        return
    warning = (
        f"The job ignores {counted(len(ignored), 'column')} of --{schema.name}: "
        f"{quoted(ignored, MAX_NAMED_COLUMNS)}."
    )
    if schema.is_users_list:
        yield as_note(warning)
    else:
        yield f"{warning} If an outsider could see or know that data, the real risk may be higher."
