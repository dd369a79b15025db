from types import SimpleNamespace

from leakgauge.runs import workspace as module


def test_the_shortest_stage_has_a_time_that_can_be_divided_by(workspace, monkeypatch):
    clock = SimpleNamespace(perf_counter=iter([7.0, 7.00002]).__next__)
    monkeypatch.setattr(module, "time", clock)
    workspace.stage("nothing", lambda: None)
    assert workspace.seconds == {"nothing": 0.00002}
