"""Loading the original and what is released of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from leakgauge.arrays import Integers
from leakgauge.caveats import Caveat
from leakgauge.engines.engine import Engine
from leakgauge.errors import InputError
from leakgauge.microdata.cells import TidyTable, engine_for_tables, tidy_tables
from leakgauge.microdata.headings import column_name, column_names, is_among
from leakgauge.microdata.hierarchy_files import HierarchyFile, read_hierarchies
from leakgauge.microdata.reidentify.settings import KeySettings
from leakgauge.microdata.release.evidence import Release
from leakgauge.microdata.release.labels import Values
from leakgauge.microdata.release.people import People, draw_people, first_rows
from leakgauge.runs.workspace import Workspace
from leakgauge.sentences import quoted
from leakgauge.tables.table import Table


@dataclass(frozen=True)
class Loader:
    """Loads each table of one run in the same way, and on the same engine."""

    engine: Engine
    settings: KeySettings
    hierarchies: Mapping[str, HierarchyFile]  # by heading
    caveats: Sequence[Caveat]
    without_zeros: Sequence[str] = ()

    @classmethod
    def of(cls, tables: Mapping[str, Table], settings: KeySettings, workspace: Workspace) -> Loader:
        """`tables` go by the names that `load` will be given, and their size decides the engine."""
        folder, options = dict(settings.paths()).get("hierarchies"), tables[""].options
        files, caveats = read_hierarchies(
            workspace.spark, folder, settings.keys, settings.sensitive, options
        )
        _check_named_columns(list(tables.values()), settings)
        saved = [table.save(_part(workspace, name)) for name, table in tables.items()]
        return cls(engine_for_tables(saved, workspace, settings.engine), settings, files, caveats)

    def load(self, name: str, *tables: Table) -> list[TidyTable]:
        """Tidy some tables together. The original has the empty name."""
        codes = [heading for heading, file in self.hierarchies.items() if file.holds_codes]
        return tidy_tables(
            tables,
            _part(self.engine.workspace, name),
            column_names(self.without_zeros),
            column_names(codes),
            column_names(self.settings.sensitive),
            self.engine,
        )[1]

    def values_of(self, table: TidyTable, rows: pa.Table, name: str) -> Values:
        """Of one column, in some rows of a tidy table. Tidying gives numbers a decimal point."""
        files = (file for heading, file in self.hierarchies.items() if column_name(heading) == name)
        decimal = "point" if name in table.numbers else self.settings.decimal
        return Values.of(rows[name], next(files, None), decimal)


def _part(workspace: Workspace, name: str) -> Workspace:
    return workspace.part(name) if name else workspace


def within(engine: Engine, name: str) -> Engine:
    """The engine for stages that a run repeats, each time under another name."""
    return replace(engine, workspace=_part(engine.workspace, name))


def _check_named_columns(tables: Sequence[Table], settings: KeySettings) -> None:
    """A misspelt name in --drop would leave its column in."""
    headings = [
        each for table in tables for each in (*table.headings, *table.further, *table.unread)
    ]
    for flag, named in {"--drop": settings.drop, "--keep": settings.keep}.items():
        if unknown := [heading for heading in named if not is_among(heading, headings)]:
            raise InputError(
                f"{tables[0].reading.source} has no column {quoted(unknown)}, which {flag} names; "
                f"its columns are {quoted(list(dict.fromkeys(headings)), most=50)}"
            )


@dataclass(frozen=True, eq=False)
class Original:
    """The table of real people, any control group, and those of both who are scored."""

    loader: Loader
    table: TidyTable
    control: TidyTable | None
    people: People
    head: pa.Table  # the table's first rows, in their order
    tail: pa.Table  # its last rows, backwards

    @classmethod
    def of(cls, loader: Loader, table: TidyTable, control: TidyTable | None = None) -> Original:
        with loader.engine.stage("draw the people to score") as stage:
            people = draw_from(stage, table, loader.settings)
            if control:
                people = people.with_control(draw_from(stage, control, loader.settings))
            head = first_rows(stage, table)
            tail = (
                head[::-1] if len(head) == table.rows else first_rows(stage, table, backwards=True)
            )
            return cls(loader, table, control, people, head, tail)

    @property
    def settings(self) -> KeySettings:
        return self.loader.settings

    @cached_property
    def values(self) -> dict[str, Values]:
        """Of each column that the attacks may use, by name."""
        names = set(self.table.headings).difference(column_names(self.settings.drop))
        names &= set(self.control.headings if self.control else names)
        rows = self.people.rows
        return {name: self.loader.values_of(self.table, rows, name) for name in sorted(names)}

    def places(self, headings: Sequence[str]) -> Integers:
        """The scored rows by these columns. Without any, they all have one place."""
        places = [
            self.values[name].places(self.people.rows[name]) for name in column_names(headings)
        ]
        return np.column_stack(places or [np.zeros(len(self.people), int)])

    def release_of(self, engine: Engine, table: TidyTable) -> Release:
        """The table itself is read literally, and any other as labels for the table's values."""
        if table is self.table:
            literal = {name: replace(each, is_literal=True) for name, each in self.values.items()}
            return Release(table, literal, self.people)
        sample = draw_from(engine, table, self.settings)
        shared = (name for name in self.values if name in table.headings)
        values = {name: self.values[name].as_released_in(sample.rows[name]) for name in shared}
        return Release(table, values, sample)


def draw_from(engine: Engine, table: TidyTable, settings: KeySettings) -> People:
    person, household = (
        column_names(table.has(each)) for each in ([settings.id], settings.household)
    )
    return draw_people(engine, table, person, household, settings.seed)
