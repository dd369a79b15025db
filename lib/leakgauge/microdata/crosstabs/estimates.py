"""What is guessed of each person from the tables, and which cells disclose the certain ones."""

from __future__ import annotations

from functools import cache

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.counts.defenses.defense import Defense
from leakgauge.microdata.cells import shown_heading
from leakgauge.microdata.crosstabs.naming import Naming
from leakgauge.microdata.crosstabs.trials import Disclosure
from leakgauge.microdata.frames import as_text
from leakgauge.microdata.settings import ReconstructSettings, column_name, distinct, names_of
from leakgauge.runs.storage import Location

KEYS = ("defense", "level")
FINDINGS = ("guess", "confidence", "probability", "status", "tables", "cells")


def of_classes(defense: Defense, found: Disclosure, naming: Naming) -> pa.Table:
    """`probability` is that of the value 1, and so is empty unless the secret has two values."""
    classes, count = naming.classes, len(found.guesses)
    is_binary, is_certain = len(classes.values) == 2, np.zeros(count, bool)
    is_certain[list(found.reasons)] = True
    status = np.where(is_certain, "certain", "likely")
    if classes.values == ["0", "1"]:
        status = np.char.add(status, np.where(found.guesses, " 1", " 0"))
        status = np.where(found.confidence > 0.5, status, "unresolved")
    cell, used = cache(naming.cell), naming.tables.of_proof
    reasons = [found.reasons.get(own) for own in range(count)]
    tables = [None if own is None else [naming.names[at] for at in used(own)] for own in reasons]
    cells = [[cell(number) for number in own] if own else None for own in reasons]
    texts = pa.list_(pa.string())
    return pa.table(
        {
            **{name: pa.array(own, pa.string()) for name, own in classes.public.items()},
            "defense": pa.repeat(defense.kind, count),
            "level": pa.repeat(defense.level, count),
            "guess": pa.array(classes.spellings).take(found.guesses),
            "confidence": found.confidence,
            "probability": found.of_last_value if is_binary else pa.nulls(count, pa.float64()),
            "status": status,
            "tables": pa.array(tables, texts),
            "cells": pa.array(cells, texts),
        }
    )


def save_estimates(
    people: DataFrame, by_class: Location, settings: ReconstructSettings, location: Location
) -> None:
    """A row for each person and level."""
    headings = distinct([settings.id, *settings.public])
    rows = people.join(by_class.read_table(), names_of(settings.tabulated), "inner")
    shown = (
        as_text(column_name(heading)).alias(shown_heading(heading, (*KEYS, *FINDINGS)))
        for heading in headings
    )
    location.write_table(rows.select(*KEYS, *shown, *map(F.col, FINDINGS)))
