from types import SimpleNamespace

import pyarrow as pa
import pytest

from leakgauge.attributes.rounds import LoadedGraph
from leakgauge.engines.engine import SavedTable
from leakgauge.engines.task import TaskEngine
from leakgauge.graph import chunks
from leakgauge.graph.ingest import build_graph
from leakgauge.runs.workspace import Workspace
from networks import town


def _as_saved(name, frame):
    """As much of a saved table as the engine `task` reads."""
    kinds = dict.fromkeys(frame, str) | ({"value": float} if name == "behaviors" else {})
    rows = pa.Table.from_pandas(frame.astype(kinds), preserve_index=False)
    rows = rows.cast(pa.schema({column: pa.array([kind()]).type for column, kind in kinds.items()}))
    location = SimpleNamespace(read_arrow=lambda *_: rows)
    return SavedTable(name, location, SimpleNamespace(columns=list(frame)), len(rows))


@pytest.fixture(scope="session")
def in_memory(tmp_path_factory):
    """Loads DataFrames without Spark, in chunks so small that there are several."""

    def load(targets=None, **tables):
        engine = TaskEngine(Workspace(tmp_path_factory.getbasetemp()))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(chunks, "CHUNK_ROWS", 64)
            graph = build_graph(engine, [_as_saved(name, rows) for name, rows in tables.items()])
        saved_targets = None if targets is None else _as_saved("targets", targets)
        return LoadedGraph("task", engine, graph, saved_targets)

    return load


@pytest.fixture(scope="session")
def loaded_town(in_memory):
    return in_memory(**vars(town()))
