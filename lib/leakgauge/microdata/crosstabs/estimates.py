"""What is guessed of each person from the tables, and which cells disclose the certain ones."""

from __future__ import annotations

from functools import cache

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.counts.defenses import Defense
from leakgauge.microdata.cells import as_text, output_heading
from leakgauge.microdata.crosstabs.labels import TableLabels
from leakgauge.microdata.crosstabs.trials import ClassDisclosures
from leakgauge.microdata.headings import column_name, column_names, distinct_headings
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.runs.storage import Location

KEYS = ("defense", "level")
FINDINGS = ("guess", "confidence", "probability", "status", "tables", "cells")


def class_estimates(
    defense: Defense, disclosures: ClassDisclosures, table_labels: TableLabels
) -> pa.Table:
    """The estimates of one level, with a row for each class.

    `probability` is that of the value 1, and so is empty unless the secret has two values.
    """
    classes, count = table_labels.classes, len(disclosures.guesses)
    is_binary = len(classes.values) == 2
    is_certain = np.zeros(count, bool)
    is_certain[list(disclosures.reasons)] = True
    status = np.where(is_certain, "certain", "likely")
    if classes.values == ["0", "1"]:
        status = np.char.add(status, np.where(disclosures.guesses, " 1", " 0"))
        status = np.where(disclosures.confidence > 0.5, status, "unresolved")
    cell_label = cache(table_labels.cell)
    tables_of_proof = table_labels.tables.tables_of_proof
    reasons = [disclosures.reasons.get(class_index) for class_index in range(count)]
    tables = [
        None if proof is None else [table_labels.names[index] for index in tables_of_proof(proof)]
        for proof in reasons
    ]
    cells = [[cell_label(number) for number in proof] if proof else None for proof in reasons]
    texts = pa.list_(pa.string())
    return pa.table(
        {
            **{name: pa.array(column, pa.string()) for name, column in classes.public.items()},
            "defense": pa.repeat(defense.kind, count),
            "level": pa.repeat(defense.level, count),
            "guess": pa.array(classes.spellings).take(disclosures.guesses),
            "confidence": disclosures.confidence,
            "probability": disclosures.last_value_chance
            if is_binary
            else pa.nulls(count, pa.float64()),
            "status": status,
            "tables": pa.array(tables, texts),
            "cells": pa.array(cells, texts),
        }
    )


def save_estimates(
    people: DataFrame, by_class: Location, settings: ReconstructSettings, location: Location
) -> None:
    """A row for each person and level."""
    headings = distinct_headings([settings.id, *settings.public])
    rows = people.join(by_class.read_table(), column_names(settings.tabulated), "inner")
    shown = (
        as_text(column_name(heading)).alias(output_heading(heading, (*KEYS, *FINDINGS)))
        for heading in headings
    )
    location.write_table(rows.select(*KEYS, *shown, *map(F.col, FINDINGS)))
