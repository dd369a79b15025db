"""Running `recover` without Spark: its tables lie in memory, and the task engine does all work."""

from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pytest

from leakgauge.counts.recover import job
from leakgauge.counts.settings import RecoverSettings
from leakgauge.engines.engine import SavedTable
from leakgauge.engines.task import TaskEngine
from leakgauge.runs.workspace import Workspace

TYPES = {"article": "string", "user": "string", "count": "float64", "value": "int32"}


class MemoryFolder:
    """Stands in for a `Location`. It keeps the rows that are written to it, and no stage."""

    def __init__(self):
        self.children, self.rows = {}, None

    def __truediv__(self, name):
        return self.children.setdefault(name, MemoryFolder())

    def read_json(self):
        return None

    def write_json(self, content):
        pass

    def write_rows(self, rows, part=None, schema=None):
        self.rows = rows if isinstance(rows, pd.DataFrame) else pa.concat_tables(rows).to_pandas()


def saved(name, rows):
    table = pa.Table.from_pandas(rows.astype({column: TYPES[column] for column in rows}))
    location = SimpleNamespace(read_arrow=table.select)
    return SavedTable(name, location, SimpleNamespace(columns=list(rows)), len(rows))


def recovered(tables, **options):
    """The findings, the estimates and the settings. With engine="tiled" it still cuts blocks."""
    settings, out = RecoverSettings(**{name: name for name in tables}, **options), MemoryFolder()
    inputs = [saved(name, rows) for name, rows in tables.items()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "TiledEngine", TaskEngine)
        found = job.recover(inputs, settings, out, Workspace(MemoryFolder()))
    estimates = (out / "estimates").rows.sort_values(["defense", "level", "user"])
    return SimpleNamespace(found=found, estimates=estimates, settings=settings)


def counts_of(tables):
    reads = tables["pushes"].merge(tables["truth"]).groupby("article").value.sum()
    return reads.rename("count").reset_index()
