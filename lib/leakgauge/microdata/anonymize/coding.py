"""Making a table ready for recoding: each key gets a hierarchy, and its cells become numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from leakgauge.engines.engine import Batch, Engine, SavedTable
from leakgauge.engines.tables import Tables, summed, with_size
from leakgauge.errors import InputError
from leakgauge.microdata.anonymize.hierarchy import Hierarchy, RecodingMethod
from leakgauge.microdata.anonymize.hierarchy_files import HierarchyFiles
from leakgauge.microdata.anonymize.ranges import range_paths
from leakgauge.microdata.anonymize.settings import MAX_VALUES, AnonymizeSettings
from leakgauge.microdata.cells import MISSING, SUPPRESSED, TidyTable, number_spelling
from leakgauge.microdata.headings import column_name, column_names, distinct_headings


@dataclass(frozen=True, eq=False)
class AnonymityTarget:
    """What every class must have. The columns go by their names in Spark."""

    hierarchies: Mapping[str, Hierarchy]  # for each key
    k: int
    secrets: Mapping[str, int]  # for each sensitive column, the distinct values that a class needs
    person: str | None  # the column of ids, if they repeat; a class then needs k different ones

    @property
    def needs(self) -> dict[str, int]:
        """For each column that must vary within a class, how many distinct values it needs."""
        return {**self.secrets, **({self.person: self.k} if self.person else {})}


def _count_spellings(
    engine: Engine, table: SavedTable, headings: Sequence[str]
) -> list[Counter[str]]:
    """The rows that have each value of each key, as it was typed."""

    def limited(tables: Sequence[pa.Table]) -> pa.Table:
        return summed(tables, ["value"], "size")[: MAX_VALUES + 1]

    def count(batch: Batch) -> list[pa.Table]:
        columns = (batch.table[name].fill_null(MISSING) for name in column_names(headings))
        return [limited([with_size(pa.table({"value": cells}))]) for cells in columns]

    def add(one: list[pa.Table], other: list[pa.Table]) -> list[pa.Table]:
        return [limited(pair) for pair in zip(one, other, strict=True)]

    counted = engine.reduce(count, add, [table])
    for heading, spellings in zip(headings, counted, strict=True):
        if len(spellings) > MAX_VALUES:
            raise InputError(
                f"the key {heading!r} has more values than the limit of {MAX_VALUES:,}. Round it "
                "first, or move it from --keys to --drop."
            )
    return [
        Counter(dict(zip(*spellings.to_pydict().values(), strict=True))) for spellings in counted
    ]


def build_hierarchies(
    engine: Engine, cells: TidyTable, files: HierarchyFiles, settings: AnonymizeSettings
) -> dict[str, Hierarchy]:
    """Each key's hierarchy: from its file, or of ranges, or else with only `*` above its values."""
    hierarchies, headings = {}, distinct_headings(settings.keys)
    for heading, typed in zip(
        headings, _count_spellings(engine, cells.saved, headings), strict=True
    ):
        name, rows, spellings = column_name(heading), Counter[str](), {}
        for text in sorted(typed, key=lambda text: (typed[text], text)):  # the commonest last
            value = (
                number_spelling(text, cells.respelled[name]) if name in cells.respelled else text
            )
            rows[value], spellings[value] = rows[value] + typed[text], text
        values = sorted(rows.keys() - {MISSING, SUPPRESSED})
        method: RecodingMethod
        if file := files.by_key.get(heading):
            method = "hierarchy"
            paths = file.paths_for(heading, values, name in cells.numbers)
        elif name in column_names(settings.ordered):
            method, paths = "ranges", range_paths(heading, values)
        else:
            method = "suppression"
            paths = pd.DataFrame({0: values}, dtype=object)
        hierarchy = Hierarchy.of(heading, method, paths, rows)
        hierarchies[name] = hierarchy.with_spellings(spellings, merged=len(typed) - len(rows))
    return hierarchies


def encode_keys(
    engine: Engine, cells: TidyTable, target: AnonymityTarget, copies: Sequence[str]
) -> Tables:
    """The distinct rows of each batch with their `size`, and each key as a node of its hierarchy.

    Beside the keys they have the columns that the target needs, and the `copies` to be written.
    """
    others = [*target.needs, *copies]

    def number(rows: pa.Table) -> pa.Table:
        keys = {
            name: hierarchy.number(rows[name]) for name, hierarchy in target.hierarchies.items()
        }
        table = pa.table(keys | {name: rows[name] for name in others})
        return summed([with_size(table)], table.column_names, "size")

    return engine.map(number, cells.batches)
