"""The options of `reidentify`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from leakgauge.errors import InputError, require
from leakgauge.graph.settings import GRAPH_SCHEMAS, FindingSettings
from leakgauge.microdata.headings import (
    MAX_COLUMNS,
    Headings,
    column_name,
    column_names,
    is_among,
    schema_of,
)
from leakgauge.options import Number, OptionError, Path, Text, Whole, option
from leakgauge.settings import AuditSettings, Data
from leakgauge.tables.options import DecimalSettings
from leakgauge.tables.schema import Column, Schema


class KeySettings(AuditSettings, DecimalSettings):
    """A table of people and the roles of its columns, which `anonymize` takes too."""

    slow_imports = ("leakgauge.report.charts",)

    table: Data = option("A row for each person, or give --id.", Path("table"))
    keys: Sequence[str] = option(
        "The columns that an outsider could know.", Headings(least=1, most=MAX_COLUMNS)
    )
    sensitive: Sequence[str] = option(
        "Secret columns, which people with the same keys may all share.", Headings(), default=()
    )
    ordered: Sequence[str] = option(
        "Keys of numbers or dates, which may be put into ranges.", Headings(), default=()
    )
    id: str | None = option(
        "The column that tells people apart, where one may have several rows.", Text(), default=None
    )
    weights: str | None = option(
        "The column of survey weights, for each record's risk.", Text(), default=None
    )
    household: str | None = option(
        "The column of household ids, for each household's risk.", Text(), default=None
    )

    def check(self) -> None:
        super().check()
        require(
            {
                "a --sensitive column cannot be one of the --keys": not any(
                    is_among(heading, self.keys) for heading in self.sensitive
                ),
                "--ordered takes some of the --keys": self._are_keys(*self.ordered),
                "--weights needs a column that no other option names": not is_among(
                    self.weights, [*self.keys, *self.sensitive, self.id, self.household]
                ),
                "--household cannot be one of the --keys, nor the --id": not is_among(
                    self.household, [*self.keys, self.id]
                ),
            }
        )

    def _are_keys(self, *headings: str | None) -> bool:
        return set(column_names(headings)) <= set(column_names(self.keys))

    @property
    def is_survey(self) -> bool:
        return bool(self.weights or self.household)

    @property
    def table_schema(self) -> Schema:
        """The columns that an audit reads, of a table that is published as it is."""
        table = schema_of("table", *self.keys, *self.sensitive, ids=[self.id, self.household])
        keys = column_names(self.keys)
        columns = [replace(column, is_key=column.name in keys) for column in table.columns]
        if self.weights:
            name = column_name(self.weights)
            columns.append(Column(name, "number", heading=self.weights, may_be_negative=False))
        return replace(table, columns=tuple(columns))


class ReidentifySettings(KeySettings, FindingSettings):
    """Measure who in a table or a graph can be found by what an outsider could know.

    Give either --table with --keys, or else a graph: --edges, --behaviors or both, or --graph.
    """

    job = "reidentify"
    example = "--table people.csv --keys zip,sex,age --sensitive diagnosis --out audit"

    table: Data | None = option("A row for each person, or give --id.", Path("table"), default=None)
    keys: Sequence[str] = option(
        "The table's columns that an outsider could know.", Headings(most=MAX_COLUMNS), default=()
    )
    min_k: int | None = option(
        "The verdict is fail if anyone's keys are shared by fewer people than this.",
        Whole(1),
        default=None,
    )
    sampling_fraction: float | None = option(
        "The share of the population that the table holds, such as 0.05 for 5%.",
        Number(1e-9, 1),
        default=None,
    )
    region: str | None = option(
        "The key for each of whose values to make a rough estimate.", Text(), default=None
    )
    auxiliary: Data | None = option(
        "Known people with the same keys, to link.", Path("table"), default=None
    )
    auxiliary_id: str | None = option("Its column to carry into the links.", Text(), default=None)
    ignore_zeros: Sequence[str] = option(
        "Keys in which 007 and 7 are the same.", Headings(), default=()
    )
    combination_size: int = option(
        "Rank combinations of up to this many keys.", Whole(0), default=3
    )

    def check(self) -> None:
        self._check_kind()
        super().check()
        require(
            {
                "--region must be one of the --keys": self._are_keys(self.region),
                "--ignore-zeros takes some of the --keys": self._are_keys(*self.ignore_zeros),
            }
        )

    def _check_kind(self) -> None:
        """An option of the other kind of audit is refused, since it would have no effect."""
        of_graphs = FindingSettings.options.keys() - KeySettings.options.keys()
        of_tables = self.options.keys() - FindingSettings.options.keys()
        is_table = bool(self.table or (self.keys and not self.is_graph))
        unwanted = of_graphs if is_table else of_tables if self.is_graph else ()
        given = (each for each in self.options.values() if getattr(self, each.name) != each.default)
        if flags := ", ".join(each.flag for each in given if each.name in unwanted):
            ours, other = ("table", "graph") if is_table else ("graph", "table")
            raise InputError(
                f"the audit of a {ours} does not take {flags}, which only that of a {other} does. "
                "Give either --table with --keys, or else --edges, --behaviors or --graph"
            )
        if self.table and not self.keys:
            raise OptionError("the job needs --keys")

    def check_inputs(self) -> None:
        if self.is_graph:
            self.check_graph_tables()
        elif not self.table:
            raise OptionError(
                "the job needs --table with --keys, or else --edges, --behaviors or --graph"
            )
        super().check_inputs()

    @property
    def schemas(self) -> Sequence[Schema]:
        if self.is_graph:
            return GRAPH_SCHEMAS
        return self.table_schema, schema_of("auxiliary", *self.keys, ids=[self.auxiliary_id])
