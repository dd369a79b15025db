"""The table of each record's risks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import Tables
from leakgauge.microdata.cells import shown_cells, shown_heading
from leakgauge.microdata.reidentify import households, weights
from leakgauge.microdata.settings import ReidentifySettings, column_name, distinct
from leakgauge.runs.storage import Location


def save_records(
    engine: Engine,
    records: Tables,
    chances: Mapping[int, float],
    settings: ReidentifySettings,
    location: Location,
) -> None:
    """`chances` has the risk in the population for each size of class, rising, if it is known."""
    given = distinct([settings.id, settings.household, *settings.keys])
    of_survey = {}
    if settings.is_survey:
        of_survey[weights.RISK] = pa.float64()
    if settings.household:
        of_survey |= zip(households.COLUMNS, [pa.float64(), pa.int64()], strict=True)
    ours = {"class_size": pa.int64(), "risk": pa.float64(), "population_risk": pa.float64()}
    ours |= of_survey
    theirs = [(shown_heading(heading, list(ours)), pa.string()) for heading in given]
    schema = pa.schema([*theirs, *ours.items()])

    def rows(people: pa.Table) -> Iterator[pa.Table]:
        size = people["size"].to_numpy()
        cells = [shown_cells(people[column_name(heading)]) for heading in given]
        risks = [1 / size, pa.nulls(len(size), pa.float64())]
        if chances:
            places = np.searchsorted(list(chances), size)
            risks[1] = np.take(list(chances.values()), places, mode="clip")
        yield pa.table([*cells, size, *risks, *(people[name] for name in of_survey)], schema=schema)

    engine.save(rows, records, schema=schema, location=location)
