"""Which of a table's columns are read, and what the user must be told of the others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from leakgauge.tables.columns import copies, profiles
from leakgauge.tables.columns.headings import (
    added_by_folders,
    by_position,
    find_columns,
    is_complete,
    match_columns,
)
from leakgauge.tables.schema import (
    Column,
    ReadOptions,
    Schema,
    plain,
    quoted,
)
from leakgauge.tables.text import edge_lists

NAMED_COLUMNS = 20


@dataclass(frozen=True)
class Selection:
    """What a schema takes from the files that have these headings. All go by position."""

    schema: Schema
    headings: tuple[str, ...]
    positions: dict[str, int]  # of the schema's columns
    columns: tuple[copies.FileColumn, ...]  # all, if the schema copies others
    attributes: dict[int, str]  # of a wide table

    @classmethod
    def at(
        cls,
        positions: Mapping[str, int],
        headings: Sequence[str],
        schema: Schema,
        options: ReadOptions,
        source: str,
    ) -> Selection:
        columns = copies.file_columns(headings, positions, schema, source)
        attributes = profiles.attribute_columns(headings, options, source) if schema.wide else {}
        return cls(schema, tuple(headings), dict(positions), tuple(columns), attributes)

    @classmethod
    def among(
        cls,
        names: Sequence[str],
        schema: Schema,
        options: ReadOptions,
        source: str,
        partitions: Iterable[str] = (),
    ) -> Selection:
        """For a typed table, whose columns always have names."""
        if options.no_header:
            names = by_position(len(names), schema, options, source)
        headings = [*names, *added_by_folders(names, partitions)]
        positions = {}
        may_guess_ends = schema.edge_list and not edge_lists.are_mapped(options)
        if may_guess_ends and not is_complete(find_columns(headings, schema, options), schema):
            positions = edge_lists.named_ends(headings)
        positions = positions or match_columns(headings, schema, options, source)
        return cls.at(positions, headings, schema, options, source)

    @property
    def parsed(self) -> list[int]:
        """The columns that become ids, values or numbers."""
        unread = {column.name for column in self.schema.columns if column.kind == "unread"}
        return [
            *(at for name, at in self.positions.items() if name not in unread),
            *self.attributes,
        ]

    @property
    def copied(self) -> dict[int, str]:
        return {at: column.copy for at, column in enumerate(self.columns) if column.copy}

    @property
    def wanted(self) -> list[int]:
        return sorted({*self.parsed, *self.copied})

    @property
    def ignored(self) -> list[int]:
        """A schema that copies the others tells of the nameless ones by itself."""
        known = {*self.positions.values(), *self.attributes}
        unknown = [at for at in range(len(self.headings)) if at not in known]
        return [] if self.schema.copies_others else unknown

    def shown(self, at: int) -> str:
        return self.headings[at] or f"column {at + 1}"

    @property
    def lacking(self) -> list[Column]:
        return [column for column in self.schema.columns if column.name not in self.positions]


def notes_on_columns(selections: Sequence[Selection], options: ReadOptions) -> Iterator[str]:
    """For the files of one table."""
    schema = selections[0].schema
    unmapped = [column for column in schema.columns if not options.given_for(schema, column)]
    for own, column in product(selections, unmapped):
        heading = own.headings[own.positions[column.name]] if column.name in own.positions else ""
        if plain(heading) in column.aliases:
            yield f"In --{schema.name}, {heading!r} was read as the column {column.name}."
    ignored = list(dict.fromkeys(own.shown(at) for own in selections for at in own.ignored))
    if ignored:
        count = "1 column" if len(ignored) == 1 else f"{len(ignored):,} columns"
        yield f"The job ignores {count} of --{schema.name}: {quoted(ignored, NAMED_COLUMNS)}."
