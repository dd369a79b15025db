"""Whom the tables disclose: by table for the report, and by row and cell for the estimates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.counts.defenses import Defense
from leakgauge.microdata.cells import as_text, output_heading
from leakgauge.microdata.crosstabs.layout import Layout
from leakgauge.microdata.crosstabs.listing import NO_VALUE
from leakgauge.microdata.headings import column_name, distinct_headings
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.microdata.reconstruct.table_trials import CountedRows, Disclosures
from leakgauge.microdata.reconstruct.written_tables import TOTAL, table_name

ESTIMATE_KEYS = ("defense", "level")
ESTIMATE_FINDINGS = ("guess", "confidence", "probability", "status", "tables", "cells")


@dataclass(frozen=True)
class TablesAtFault:
    """Some tables, and how many people they disclose for certain."""

    tables: list[str]
    people: int
    by_one_cell: bool  # one cell with a single value is enough; otherwise it takes several


@dataclass(frozen=True, eq=False)
class NamedDisclosures:
    """One level's disclosures, with what it takes to name their tables and cells."""

    disclosures: Disclosures
    layout: Layout
    counted: CountedRows
    headings: Mapping[str, str]  # by the columns' names

    def _columns(self, table: int) -> list[str]:
        """A column with pooled values has its name, a space, and more."""
        return [name.partition(" ")[0] for name in self.layout.margins[table]]

    def _table_name(self, table: int) -> str:
        return table_name(self.headings, self._columns(table))

    def _cell_name(self, cell: int) -> str:
        """Such as `sex=F, age=34`."""
        tables, cells = self.layout.tables, self.counted.cells
        names, row = self._columns(tables.cell_tables[cell]), tables.example_classes[cell]
        parts = (f"{self.headings[name]}={cells[name].iat[row] or NO_VALUE}" for name in names)
        return ", ".join(parts) or TOTAL

    def faults(self) -> list[TablesAtFault]:
        """The tables that disclose people for certain, those that disclose most first.

        A person counts for every table in which their cell alone discloses them. If there is none,
        they count for the set of tables that their proof uses.
        """
        tables, name = self.layout.tables, self._table_name
        alone = np.add.reduceat(tables.sizes * self.disclosures.one_value_cells, tables.starts[:-1])
        together: Counter[tuple[int, ...]] = Counter()
        rows = self.counted.table.people[self.counted.rows]
        by_proof = np.bincount(self.disclosures.proof_of_row, rows).tolist()
        for cells, count in zip(self.disclosures.proofs, by_proof, strict=False):
            if count and cells is not None and len(cells) != 1:
                together[tuple(tables.tables_of_proof(cells))] += int(count)
        faults = [
            TablesAtFault([name(table)], int(alone[table]), True)
            for table in np.flatnonzero(alone).tolist()
        ]
        for chosen, people in sorted(together.items()):
            faults.append(TablesAtFault(list(map(name, chosen)), people, False))
        return sorted(faults, key=lambda fault: -fault.people)

    def estimates(self, defense: Defense) -> pa.Table:
        """A row for each distinct row that is counted.

        `probability` is that of the value 1, and so is empty unless the secret has two values.
        """
        table, rows, chances = self.counted.table, self.counted.rows, self.disclosures.chances
        guesses, confidence, count = chances.argmax(axis=1), chances.max(axis=1), len(rows)
        proofs, places = self.disclosures.proofs, self.disclosures.proof_of_row
        status = np.where([proof is None for proof in proofs], "likely", "certain")[places]
        if table.values == ["0", "1"]:
            status = np.char.add(status, np.where(guesses, " 1", " 0"))
            status = np.where(confidence > 0.5, status, "unresolved")
        cell_name, tables_of = cache(self._cell_name), self.layout.tables.tables_of_proof
        tables = [
            None if proof is None else list(map(self._table_name, tables_of(proof)))
            for proof in proofs
        ]
        cells = [list(map(cell_name, proof)) if proof else None for proof in proofs]
        is_binary, texts = len(table.values) == 2, pa.list_(pa.string())
        keys = table.public if table.marks is None else table.public.join(table.marks)
        return pa.table(
            {
                **{name: pa.array(column.iloc[rows], pa.string()) for name, column in keys.items()},
                "defense": pa.repeat(defense.kind, count),
                "level": pa.repeat(defense.level, count),
                "guess": pa.array(table.spellings).take(guesses),
                "confidence": confidence,
                "probability": chances[:, -1] if is_binary else pa.nulls(count, pa.float64()),
                "status": status,
                "tables": pa.array(tables, texts).take(places),
                "cells": pa.array(cells, texts).take(places),
            }
        )


def estimates_of_people(
    people: DataFrame, by_row: DataFrame, settings: ReconstructSettings
) -> DataFrame:
    """From the `NamedDisclosures.estimates` of the distinct rows, to the user's own rows."""
    ours = (*ESTIMATE_KEYS, *ESTIMATE_FINDINGS)
    rows = people.join(by_row, [name for name in by_row.columns if name not in ours], "inner")
    shown = (
        as_text(column_name(heading)).alias(output_heading(heading, ours))
        for heading in distinct_headings([settings.id, *settings.known_columns])
    )
    return rows.select(*ESTIMATE_KEYS, *shown, *map(F.col, ESTIMATE_FINDINGS))
