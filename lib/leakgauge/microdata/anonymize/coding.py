"""A table made ready for recoding: each key has a hierarchy, and its cells are numbers in that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from leakgauge.engines.engine import Batch, Engine, Rows
from leakgauge.engines.tables import Tables, summed, with_size
from leakgauge.errors import InputError
from leakgauge.microdata.anonymize.hierarchy import Hierarchy, Method
from leakgauge.microdata.anonymize.hierarchy_files import HierarchyFiles
from leakgauge.microdata.anonymize.ranges import range_paths
from leakgauge.microdata.anonymize.settings import MAX_VALUES, AnonymizeSettings
from leakgauge.microdata.cells import MISSING, SUPPRESSED, TidyTable, as_in_numbers
from leakgauge.microdata.settings import column_name, distinct, names_of


@dataclass(frozen=True, eq=False)
class Target:
    """What every class must have. The columns go by their names in Spark."""

    hierarchies: Mapping[str, Hierarchy]  # for each key
    k: int
    secrets: Mapping[str, int]  # distinct values of each
    person: str | None  # where ids repeat, the column in which a class needs k of them

    @property
    def needs(self) -> dict[str, int]:
        return {**self.secrets, **({self.person: self.k} if self.person else {})}


def _count_spellings(engine: Engine, table: Rows, headings: Sequence[str]) -> list[Counter[str]]:
    """The rows that have each value of each key, as it was typed."""

    def limited(tables: Sequence[pa.Table]) -> pa.Table:
        return summed(tables, ["value"], "size")[: MAX_VALUES + 1]

    def count(batch: Batch) -> list[pa.Table]:
        columns = (batch.table[name].fill_null(MISSING) for name in names_of(headings))
        return [limited([with_size(pa.table({"value": own}))]) for own in columns]

    def add(one: list[pa.Table], other: list[pa.Table]) -> list[pa.Table]:
        return [limited(pair) for pair in zip(one, other, strict=True)]

    counted = engine.reduce(count, add, [table])
    for heading, own in zip(headings, counted, strict=True):
        if len(own) > MAX_VALUES:
            raise InputError(
                f"the key {heading!r} has more values than the limit of {MAX_VALUES:,}. Round it "
                "first, or move it from --keys to --drop."
            )
    return [Counter(dict(zip(*own.to_pydict().values(), strict=True))) for own in counted]


def build_hierarchies(
    engine: Engine, cells: TidyTable, files: HierarchyFiles, settings: AnonymizeSettings
) -> dict[str, Hierarchy]:
    hierarchies, headings = {}, distinct(settings.keys)
    for heading, typed in zip(
        headings, _count_spellings(engine, cells.saved, headings), strict=True
    ):
        name, rows, spellings = column_name(heading), Counter[str](), {}
        for text in sorted(typed, key=lambda text: (typed[text], text)):  # the commonest last
            value = as_in_numbers(text) if name in cells.numbers else text
            rows[value], spellings[value] = rows[value] + typed[text], text
        values = sorted(rows.keys() - {MISSING, SUPPRESSED})
        method: Method
        if file := files.by_key.get(heading):
            method, paths = "hierarchy", file.paths_for(heading, values, name in cells.numbers)
        elif name in names_of(settings.ordered):
            method, paths = "ranges", range_paths(heading, values)
        else:
            method, paths = "suppression", pd.DataFrame({0: values}, dtype=object)
        hierarchy = Hierarchy.of(heading, method, paths, rows)
        hierarchies[name] = hierarchy.spelt(spellings, merged=len(typed) - len(rows))
    return hierarchies


def number_keys(engine: Engine, cells: TidyTable, target: Target, copies: Sequence[str]) -> Tables:
    """The distinct rows of each batch and their `size`, with the columns that recoding needs."""
    others = [*target.needs, *copies]

    def number(rows: pa.Table) -> pa.Table:
        keys = {name: own.number(rows[name]) for name, own in target.hierarchies.items()}
        table = pa.table(keys | {name: rows[name] for name in others})
        return summed([with_size(table)], table.column_names, "size")

    return engine.map(number, cells.batches)
