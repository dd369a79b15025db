from itertools import count
from types import SimpleNamespace

import pytest

from leakgauge.engines.task import TaskEngine
from leakgauge.engines.tiled import TiledEngine
from leakgauge.runs import workspace as module


@pytest.mark.parametrize("engine", [TaskEngine, TiledEngine])
def test_the_shortest_stages_have_times_that_can_be_divided_by(workspace, monkeypatch, engine):
    tick = 2**-30
    monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=count(0, tick).__next__))
    workspace.stage("of the workspace", lambda: None)
    with engine(workspace).stage("of the engine"):
        pass
    assert workspace.seconds == {"of the workspace": tick, "of the engine": tick}
