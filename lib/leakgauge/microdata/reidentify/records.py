"""The table of each record's risks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import Tables
from leakgauge.microdata.cells import output_cells, output_heading
from leakgauge.microdata.headings import column_name, distinct_headings
from leakgauge.microdata.reidentify import households, weights
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.runs.storage import Location


def save_records(
    engine: Engine,
    records: Tables,
    chances: Mapping[int, float],
    settings: ReidentifySettings,
    location: Location,
) -> None:
    """Write each row's id and keys, with the size of its class and its risks.

    `chances` maps each size of class, in rising order, to its risk in the population. It is empty
    if those are unknown.
    """
    headings = distinct_headings([settings.id, settings.household, *settings.keys])
    survey_columns = {}
    if settings.is_survey:
        survey_columns[weights.RISK] = pa.float64()
    if settings.household:
        survey_columns |= zip(households.COLUMNS, [pa.float64(), pa.int64()], strict=True)
    our_columns = {"class_size": pa.int64(), "risk": pa.float64(), "population_risk": pa.float64()}
    our_columns |= survey_columns
    user_columns = [
        (output_heading(heading, list(our_columns)), pa.string()) for heading in headings
    ]
    schema = pa.schema([*user_columns, *our_columns.items()])

    def rows(people: pa.Table) -> Iterator[pa.Table]:
        size = people["size"].to_numpy()
        cells = [output_cells(people[column_name(heading)]) for heading in headings]
        risks = [1 / size, pa.nulls(len(size), pa.float64())]
        if chances:
            places = np.searchsorted(list(chances), size)
            risks[1] = np.take(list(chances.values()), places, mode="clip")
        yield pa.table(
            [*cells, size, *risks, *(people[name] for name in survey_columns)], schema=schema
        )

    engine.save(rows, records, schema=schema, location=location)
