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
from leakgauge.options import Choice, Number, OptionError, Path, Repeated, Text, Whole, option
from leakgauge.risk import BASELINES
from leakgauge.settings import AuditSettings, Data, EngineSettings, Folder
from leakgauge.tables.columns import MAX_COPIED_COLUMNS
from leakgauge.tables.options import DecimalSettings
from leakgauge.tables.schema import Column, Schema

MAX_RELEASES = 8


class KeySettings(EngineSettings, AuditSettings, DecimalSettings):
    """A table of people and the roles of its columns, which `anonymize` takes too."""

    slow_imports = ("leakgauge.report.charts", "sklearn.tree")

    table: Data = option("A row for each person, or give --id.", Path("table"))
    keys: Sequence[str] = option(
        "The columns that an outsider could know.", Headings(least=1, most=MAX_COLUMNS)
    )
    sensitive: Sequence[str] = option(
        "Secret columns, which the keys must not give away.", Headings(), default=()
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
    household: Sequence[str] = option(
        "The column of household ids, or several that make up one.", Headings(), default=()
    )
    drop: Sequence[str] = option(
        "Columns that will not be published.", Headings(), default=(), adds_to_config=True
    )
    keep: Sequence[str] = option(
        "Columns that are published, and that no outsider knows. A column that no option names is "
        "taken as published and known.",
        Headings(),
        default=(),
    )
    hierarchies: Folder | None = option(
        "A folder of files such as age.csv, with a line for each value: 34;30-39;*",
        Path("folder"),
        default=None,
    )
    baseline: str = option(
        "What is known without the release: how common each secret is, or also its pattern in the "
        "keys.",
        Choice(BASELINES),
        default="common",
    )

    def check(self) -> None:
        super().check()
        attacked = [*self.keys, *self.sensitive]
        require(
            {
                "a --sensitive column cannot be one of the --keys": _are_apart(
                    self.sensitive, self.keys
                ),
                "--ordered takes some of the --keys": self._are_keys(*self.ordered),
                "--weights needs a column that no other option names": _are_apart(
                    [self.weights], [*attacked, self.id, *self.household]
                ),
                "--household cannot be just some of the --keys, nor the --id": not self.household
                or (not self._are_keys(*self.household) and _are_apart([self.id], self.household)),
                "--drop and --keep cannot name one of the --keys or a --sensitive column": (
                    _are_apart([*self.drop, *self.keep], attacked)
                ),
                "--drop and --keep cannot name the same column": _are_apart(self.drop, self.keep),
            }
        )

    def _are_keys(self, *headings: str | None) -> bool:
        return set(column_names(headings)) <= set(column_names(self.keys))

    @property
    def is_survey(self) -> bool:
        return bool(self.weights or self.household)

    @property
    def table_schema(self) -> Schema:
        """The columns that have a role, of a table that is published as it is. All others are read
        as further ones."""
        table = schema_of("table", *self.keys, *self.sensitive, ids=[self.id, *self.household])
        keys, secrets = column_names(self.keys), column_names(self.sensitive)
        columns = [
            replace(column, is_key=column.name in keys, is_secret=column.name in secrets)
            for column in table.columns
        ]
        if self.weights:
            name = column_name(self.weights)
            columns.append(Column(name, "number", heading=self.weights, may_be_negative=False))
        return replace(table, columns=tuple(columns), further_columns=MAX_COPIED_COLUMNS)

    def schema_like_table(self, name: str, needed: Sequence[str] = ()) -> Schema:
        """For a release or a control group, which may lack all but the `needed` columns."""
        table = self.table_schema
        columns = (
            replace(column, optional=not is_among(column.heading, needed), may_be_empty=True)
            for column in table.columns
        )
        return replace(table, name=name, columns=tuple(columns))


def _are_apart(some: Sequence[str | None], others: Sequence[str | None]) -> bool:
    return set(column_names(some)).isdisjoint(column_names(others))


class ReidentifySettings(KeySettings, FindingSettings):
    """Measure who in a table or a graph can be found by what an outsider could know.

    Give either --table with --keys, or else a graph: --edges, --behaviors or both, or --graph. The
    table is audited as if it were published, unless --released names what is.
    """

    job = "reidentify"
    example = "--table people.csv --keys zip,sex,age --sensitive diagnosis --out audit"

    table: Data | None = option("A row for each person, or give --id.", Path("table"), default=None)
    keys: Sequence[str] = option(
        "The table's columns that an outsider could know.", Headings(most=MAX_COLUMNS), default=()
    )
    released: Data | Sequence[Data] = option(
        "What is published of the table, by any tool. Several files are attacked together.",
        Repeated(Path("table"), most=MAX_RELEASES),
        default=(),
    )
    control: Data | None = option(
        "To judge a synthetic release: other people from the table's source, who had no part in "
        "making it.",
        Path("table"),
        default=None,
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
                "--control needs --released": bool(self.released or not self.control),
                "--control already takes patterns off the risk, so leave out --baseline": not (
                    self.control and self.baseline == "pattern"
                ),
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
        return (
            self.table_schema,
            self.schema_like_table("released"),
            self.schema_like_table("control", needed=[*self.keys, *self.sensitive]),
            schema_of("auxiliary", *self.keys, ids=[self.auxiliary_id]),
        )
