"""Loading a table of people so that cells that count as equal have the same text.

A missing cell equals other missing cells and nothing else. In a column that holds only numbers,
3, 3.0 and 3e0 are equal; `tables/numbers.py` says which columns those are. An audit gets the tidy
table either as pieces on an engine, or as a DataFrame that it can query with Spark SQL.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.arrays import Flags
from leakgauge.caveats import Caveat, doubt, warning
from leakgauge.engines.choice import ENGINES, choose_engine
from leakgauge.engines.engine import Batch, Engine, SavedTable
from leakgauge.engines.tables import Tables, distinct_texts, parts_for, with_size
from leakgauge.errors import InputError
from leakgauge.microdata.headings import column_name, column_names, distinct_headings
from leakgauge.microdata.sums import LabelledTables, add_up_labelled, send_labelled_sums
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.sentences import counted
from leakgauge.tables.columns import FURTHER_PREFIX
from leakgauge.tables.numbers import Form, are_numbers, forms_of, number_spelling
from leakgauge.tables.refusals import is_refusal
from leakgauge.tables.table import Table

MISSING = ""
SUPPRESSED = "*"


@dataclass(frozen=True)
class TidyTable:
    """A table in which cells that count as equal have the same text, and missing ones are ""."""

    saved: SavedTable  # as it was read
    batches: Tables
    numbers: frozenset[str]  # the columns that hold numbers
    # Those of them whose cells were given one spelling, each with its decimal mark, if known.
    respelled: Mapping[str, str | None]
    caveats: Sequence[Caveat] = ()  # all that reading it gave cause to say
    headings: Mapping[str, str] = field(default_factory=dict)  # of the columns that it has, by name

    @property
    def rows(self) -> int:
        return self.saved.count

    def has(self, headings: Sequence[str | None]) -> list[str]:
        """Those of the headings that name one of its columns."""
        return [each for each in distinct_headings(headings) if column_name(each) in self.headings]


def typed_name(name: str) -> str:
    return f"typed_{name}"


def engine_for_tables(saved: Sequence[SavedTable], workspace: Workspace, wanted: str) -> Engine:
    cells = sum(rows.count * len(rows.frame.columns) for rows in saved)
    return ENGINES[choose_engine(wanted, sum(rows.count for rows in saved), cells)](workspace)


def tidy_tables(
    tables: Sequence[Table],
    workspace: Workspace,
    without_zeros: Collection[str] = (),
    codes: Collection[str] = (),
    secrets: Collection[str] = (),
    engine: Engine | None = None,
    as_typed: Collection[str] = (),
) -> tuple[Engine, list[TidyTable]]:
    """Load tables and tidy their cells, by default on the engine that suits their size.

    Columns of the same name are tidied alike in all the tables, so that they can be matched. Those
    in `without_zeros` lose their leading zeros, and those in `codes` are never taken for numbers.
    In the `secrets`, a refusal to answer is missing. Weights, and columns that are only copied to
    an output, stay as they were read. A column in `as_typed` also gets a copy that is not
    respelled, under its `typed_name`.
    """
    columns = [column for table in tables for column in table.schema.columns]
    # For each table, where its further columns were saved, by the names that they get here.
    further = {
        table.name: {
            column_name(heading): f"{FURTHER_PREFIX}{number}"
            for number, heading in enumerate(table.further)
        }
        for table in tables
    }
    compared = {column.name for column in columns if column.kind == "text"}
    compared = compared.union(*further.values())
    ids = {column.name for column in columns if column.is_id}
    decimals = {table.name: {name: table.decimal_of(name) for name in compared} for table in tables}
    missing = pa.array(tables[0].options.missing, pa.string())
    saved = [table.save(workspace) for table in tables]
    engine = replace(engine or engine_for_tables(saved, workspace, "auto"), workspace=workspace)

    def names_in(batch: Batch) -> set[str]:
        return compared.intersection(batch.table.column_names).union(further[batch.name])

    def cells_of(batch: Batch, name: str) -> pa.ChunkedArray:
        cells = batch.table[further[batch.name].get(name, name)].fill_null(MISSING)
        if name in further[batch.name]:  # which the reader leaves as they were typed
            cells = pc.utf8_trim_whitespace(cells)
            cells = pc.if_else(pc.is_in(cells, missing), MISSING, cells)
        if name in secrets:
            cells = _without_refusals(cells)
        return without_leading_zeros(cells) if name in without_zeros else cells

    def forms_in(batch: Batch) -> set[tuple[str, str]]:
        found: set[tuple[str, str]] = set()
        for name in names_in(batch):
            texts = cells_of(batch, name).unique()
            forms = forms_of(texts.filter(is_known(texts)), decimals[batch.name][name])
            found.update((name, form.name) for form in forms)
        return found

    def tidy(batch: Batch) -> pa.Table:
        columns = {}
        for name in names_in(batch):
            columns[name] = cells_of(batch, name)
            if name in as_typed:
                columns[typed_name(name)] = columns[name]
            if name in respelled:
                columns[name] = _spelt_as_numbers(columns[name], decimals[batch.name][name])
        return with_cells(batch.table.drop_columns([*further[batch.name].values()]), columns)

    with engine.stage("find the columns of numbers") as stage:
        found = stage.reduce(forms_in, set.union, saved)
        forms = {name: {form for form in Form if (name, form.name) in found} for name in compared}
        numbers = frozenset(name for name in compared if are_numbers(forms[name], name in ids))
        numbers = numbers.difference(codes)
        respelled = [name for name in sorted(numbers) if forms[name] != {Form.WHOLE}]
        return engine, [
            TidyTable(
                rows,
                stage.map(tidy, [rows]),
                numbers,
                {name: decimals[rows.name][name] for name in respelled},
                rows.caveats,
                {column_name(each): each for each in rows.further} | dict(rows.headings),
            )
            for rows in saved
        ]


def merged_number_caveats(
    engine: Engine, table: TidyTable, headings: Sequence[str]
) -> Iterator[Caveat]:
    """Tidying merges codes such as 250.1 and 250.10, since as numbers they are equal."""
    names = column_names(headings)
    typed = set(names).intersection(table.saved.frame.columns)
    decimals = {name: decimal for name, decimal in table.respelled.items() if name in typed}

    def spellings(batch: Batch) -> LabelledTables[str]:
        for name, decimal in decimals.items():
            typed = pa.chunked_array([batch.table[name].drop_null().unique()])
            tidy = _spelt_as_numbers(typed, decimal)
            yield name, with_size(pa.table({"tidy": tidy, "typed": typed}))

    def count(mail: LabelledTables[str]) -> Counter[tuple[str, bool]]:
        """The merged spellings of each column: of all, and of only those with decimals."""
        lost = Counter[tuple[str, bool]]()
        for name, pairs in add_up_labelled(mail).items():
            mark = "," if decimals[name] == "comma" else r"\."
            has_decimals = pc.match_substring_regex(pairs["typed"], rf"{mark}\d+$")
            for among_decimals, each in [(False, pairs), (True, pairs.filter(has_decimals))]:
                lost[name, among_decimals] = len(each) - len(each["tidy"].unique())
        return lost

    if not decimals:
        return
    mail = send_labelled_sums(engine, spellings, [table.saved], parts_for(table.rows))
    merged = sum(engine.ask(count, mail), Counter[tuple[str, bool]]())
    for heading in distinct_headings(headings):
        if lost := merged[column_name(heading), True]:
            yield doubt(
                f"In {heading!r}, equal numbers such as 250.1 and 250.10 may be different codes, "
                f"so the audit cannot pass; it merged {counted(lost, 'spelling')}. If they are "
                "codes, put a letter before each. If they are numbers, give all as many decimals."
            )
        elif lost := merged[column_name(heading), False]:
            yield warning(
                f"In {heading!r}, equal numbers such as 3.0 and 3 were counted as one value, which "
                f"merged {counted(lost, 'spelling')}. If they are different codes, the risk may be "
                "too low: put a letter before each."
            )


def _without_refusals(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    texts, places = distinct_texts(cells)
    return pa.chunked_array([pc.if_else(is_refusal(texts), MISSING, texts).take(places)])


def _spelt_as_numbers(cells: pa.ChunkedArray, decimal: str | None) -> pa.ChunkedArray:
    return respell(cells, partial(number_spelling, decimal=decimal))


def respell(cells: pa.ChunkedArray, change: Callable[[str], str]) -> pa.ChunkedArray:
    """Apply `change` to every cell, calling it once for each distinct text."""
    texts, places = distinct_texts(cells)
    return pa.chunked_array([pa.array(map(change, texts.to_pylist()), pa.string()).take(places)])


def with_cells(table: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    """The table with these columns in place of its own of the same names, or else after them."""
    return pa.table({**dict(zip(table.column_names, table.columns, strict=True)), **columns})


def without_leading_zeros(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(cells, r"^0+(\d)", r"\1")


def is_known(cells: pa.ChunkedArray) -> Flags:
    """Whether each cell is neither missing nor suppressed."""
    return ~np.asarray(pc.is_in(cells, pa.array([MISSING, SUPPRESSED])))


def joined_ids(rows: pa.Table, names: Sequence[str]) -> pa.ChunkedArray:
    """One id from several columns, such as a village and a house. It is missing if any part is."""
    ids = pc.binary_join_element_wise(*rows.select(names).columns, "\x1f")
    return pc.if_else(np.all([is_known(rows[name]) for name in names], axis=0), ids, MISSING)


def output_heading(heading: str, our_columns: Collection[str]) -> str:
    """A user's heading for an output table, with a prefix if one of our columns has that name."""
    return f"table_{heading}" if heading.casefold() in our_columns else heading


def output_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Tidy cells for an output table, where a missing one is null again."""
    return pc.if_else(pc.equal(cells, MISSING), None, cells)


def save_rows(
    engine: Engine,
    rows: Tables,
    headings: Sequence[str | None],
    our_columns: Mapping[str, pa.DataType],
    our_cells: Callable[[pa.Table], list[Any]],
    location: Location,
) -> None:
    """Write the user's columns that have these headings, and after them some of our own."""
    shown, taken = distinct_headings(headings), [name.casefold() for name in our_columns]
    fields = [(output_heading(heading, taken), pa.string()) for heading in shown]
    schema = pa.schema([*fields, *our_columns.items()])

    def written(batch: pa.Table) -> Iterator[pa.Table]:
        cells = [output_cells(batch[column_name(heading)]) for heading in shown]
        yield pa.table([*cells, *our_cells(batch)], schema=schema)

    engine.save(written, rows, schema=schema, location=location)


# The same tables for Spark SQL.


@dataclass(frozen=True)
class TidyFrame:
    """A `TidyTable` as a DataFrame, in which every column is text."""

    frame: DataFrame
    rows: int
    numbers: frozenset[str]  # the columns that hold numbers
    caveats: Sequence[Caveat]  # all that reading and tidying it gave cause to say


def load_tidy_frames(
    tables: Sequence[Table], workspace: Workspace, as_typed: Collection[str] = ()
) -> list[TidyFrame]:
    """Tidy the tables together, and save each so that Spark can query it."""
    engine, tidied = tidy_tables(tables, workspace, as_typed=as_typed)
    loaded = []
    with engine.stage("write equal cells alike") as stage:
        for given, table in zip(tables, tidied, strict=True):
            location = workspace / f"{table.saved.name}-cells"
            names = [
                name for name in table.saved.frame.columns if not name.startswith(FURTHER_PREFIX)
            ]
            names += [*map(column_name, given.further), *map(typed_name, as_typed)]
            schema = pa.schema(dict.fromkeys(names, pa.string()))
            stage.save(partial(_selected, names), table.batches, schema=schema, location=location)
            headings = [column.label for column in given.schema.columns]
            caveats = (*table.caveats, *merged_number_caveats(stage, table, headings))
            frame = location.read_table(", ".join(f"{name} string" for name in names))
            loaded.append(TidyFrame(frame, table.rows, table.numbers, caveats))
    return loaded


def _selected(names: Sequence[str], batch: pa.Table) -> list[pa.Table]:
    return [batch.select(names)]


def as_number(name: str) -> Column:
    """A tidy column of numbers as doubles; null where a cell is missing or suppressed."""
    return F.when(~F.col(name).isin(MISSING, SUPPRESSED), F.col(name).cast("double"))


def as_text(name: str) -> Column:
    """A tidy column with null for its missing cells."""
    return F.when(F.col(name) != MISSING, F.col(name))


def collect_distinct_rows(
    frame: DataFrame,
    names: Sequence[str],
    limit: int,
    what: str,
    remedy: str = "give a random sample of it",
) -> pd.DataFrame:
    """Bring each distinct row of these columns to the driver with its `count`, in sorted order.

    Past `limit` rows it raises an error, which calls the table `what` and advises the `remedy`.
    """
    classes: pd.DataFrame = frame.groupBy(*names).count().limit(limit + 1).toPandas()
    if len(classes) > limit:
        raise InputError(
            f"{what} has more distinct rows in these columns than the limit of {limit:,}; {remedy}"
        )
    return classes.sort_values(list(names), ignore_index=True)
