import pytest

from in_memory import as_saved
from leakgauge.attributes.infer.job import audit
from leakgauge.attributes.rounds import LoadedGraph, as_published
from leakgauge.attributes.settings import InferSettings
from leakgauge.engines.task import TaskEngine
from leakgauge.graph import chunks
from leakgauge.graph.ingest import build_graph
from leakgauge.runs.workspace import Workspace
from leakgauge.statistics import verdict
from networks import town


@pytest.fixture(scope="session")
def in_memory(tmp_path_factory):
    """Loads DataFrames without Spark, in chunks so small that there are several."""

    def load(targets=None, chunk_rows=64, **tables):
        engine = TaskEngine(Workspace(tmp_path_factory.getbasetemp()))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(chunks, "CHUNK_ROWS", chunk_rows)
            graph = build_graph(engine, [as_saved(name, rows) for name, rows in tables.items()])
        saved_targets = None if targets is None else as_saved("targets", targets)
        return LoadedGraph("task", engine, graph, saved_targets)

    return load


@pytest.fixture(scope="session")
def loaded_town(in_memory):
    return in_memory(**vars(town()))


@pytest.fixture(scope="session")
def gate(in_memory):
    """The verdict of `stacked` on the attribute `secret` at a limit of 0.2, and the findings."""

    def judge(tables, **options):
        defaults = {"attribute": "secret", "methods": "stacked", "max_risk": 0.2}
        settings = InferSettings(**defaults | options)
        loaded = as_published(in_memory(**tables, chunk_rows=1_024), settings)
        found = audit(loaded, settings, None)
        return verdict(found.risk, settings.max_risk, found.trusted, found.risks), found

    return judge
