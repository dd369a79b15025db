from types import SimpleNamespace

import pyarrow as pa
import pytest

from leakgauge.engines.engine import SavedTable
from leakgauge.engines.task import TaskEngine
from leakgauge.graph import chunks
from leakgauge.graph.finding import job
from leakgauge.graph.ingest import build_graph
from leakgauge.graph.settings import FindingSettings
from leakgauge.runs.workspace import Workspace

OWN = {
    "edges": ["src", "dst"],
    "behaviors": ["user", "item", "value"],
    "attributes": ["user", "attribute", "value"],
}


def _as_saved(name, frame):
    """As much of a saved table as the engine `task` reads."""
    further = tuple(column for column in frame if column not in OWN[name])
    frame = frame.reindex(columns=[*OWN[name], *further])
    names = [*OWN[name], *(f"further_{index}" for index in range(len(further)))]
    columns = [
        pa.array(frame[column].astype(float))
        if (name, column) == ("behaviors", "value")
        else pa.array(frame[column].astype("string")).cast(pa.string())
        for column in frame
    ]
    location = SimpleNamespace(read_arrow=lambda *_: pa.table(columns, names))
    return SavedTable(name, location, SimpleNamespace(columns=names), len(frame), further=further)


@pytest.fixture
def engine(tmp_path):
    return TaskEngine(Workspace(tmp_path))


@pytest.fixture
def graph_of(engine, monkeypatch):
    """Builds a graph of DataFrames without Spark, in chunks so small that there are several."""

    def build(chunk_rows=128, **tables):
        monkeypatch.setattr(chunks, "CHUNK_ROWS", chunk_rows)
        return build_graph(engine, [_as_saved(name, rows) for name, rows in tables.items()])

    return build


@pytest.fixture
def audit(engine, graph_of):
    def findings(tables, **options):
        return job.audit("task", engine, graph_of(**tables), FindingSettings(**options), None)

    return findings
