"""Graphs from DataFrames without Spark, as the readers would have saved them."""

from types import SimpleNamespace

import pyarrow as pa

from leakgauge.engines.engine import SavedTable

OWN = {
    "edges": ["src", "dst"],
    "behaviors": ["user", "item", "value"],
    "attributes": ["user", "attribute", "value"],
    "profiles": ["user", "attribute", "value", "starts_row"],
    "targets": ["user"],
}


def as_saved(name, frame):
    """As much of a saved table as the engine `task` reads."""
    if name == "profiles":
        cells = frame.reset_index(drop=True).astype("string")
        rows = cells.melt("user", var_name="attribute", ignore_index=False).sort_index(
            kind="stable"
        )
        frame = rows.assign(starts_row=~rows.index.duplicated())
    further = tuple(column for column in frame if column not in OWN[name])
    frame = frame.reindex(columns=[*OWN[name], *further])
    kinds = {("behaviors", "value"): float, ("profiles", "starts_row"): bool}
    columns = [
        pa.array(frame[column].astype(kinds[name, column]))
        if (name, column) in kinds
        else pa.array(frame[column].astype("string")).cast(pa.string())
        for column in frame
    ]
    names = [*OWN[name], *(f"further_{index}" for index in range(len(further)))]
    location = SimpleNamespace(read_arrow=lambda *_: pa.table(columns, names))
    return SavedTable(name, location, SimpleNamespace(columns=names), len(frame), further=further)
