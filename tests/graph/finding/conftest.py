import pytest

from in_memory import as_saved
from leakgauge.engines.task import TaskEngine
from leakgauge.graph import chunks
from leakgauge.graph.finding import job
from leakgauge.graph.ingest import build_graph
from leakgauge.graph.settings import FindingSettings
from leakgauge.runs.workspace import Workspace


@pytest.fixture
def engine(tmp_path):
    return TaskEngine(Workspace(tmp_path))


@pytest.fixture
def graph_of(engine, monkeypatch):
    """Builds a graph of DataFrames without Spark, in chunks so small that there are several."""

    def build(chunk_rows=128, **tables):
        monkeypatch.setattr(chunks, "CHUNK_ROWS", chunk_rows)
        return build_graph(engine, [as_saved(name, rows) for name, rows in tables.items()])

    return build


@pytest.fixture
def audit(engine, graph_of):
    def findings(tables, **options):
        return job.audit("task", engine, graph_of(**tables), FindingSettings(**options), None)

    return findings
