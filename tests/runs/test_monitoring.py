import threading

from leakgauge.runs import monitoring
from leakgauge.runs.monitoring import Progress


def run_stages(shown, wait=lambda: None):
    with shown.shown():
        shown.keep("read")
        with shown.stage("attack"):
            with shown.stage("priors"):
                pass
            shown.advance("step 3")
            wait()
        shown.say("warning: look")


def test_a_log_gets_a_plain_line_for_each_stage():
    written = []
    run_stages(Progress(written.append))
    assert [line.partition(":")[0] for line in written] == ["read", "priors", "attack", "warning"]
    assert all(line.endswith("\n") and line[:-1].isprintable() for line in written)


def test_a_terminal_gets_one_line_that_is_redrawn_and_then_cleared(monkeypatch):
    monkeypatch.setattr(monitoring, "TICK_SECONDS", 0.001)
    monkeypatch.setenv("COLUMNS", "30")
    written, drawn = [], threading.Event()

    def write(text):
        written.append(text)
        if "stage 3: attack: step" in text:
            drawn.set()

    run_stages(Progress(write, live=True), wait=lambda: drawn.wait(30))
    assert drawn.is_set()
    assert max(len(text.strip("\r")) for text in written) < 30
    assert [left_on_screen(line) for line in "".join(written).split("\n")] == ["warning: look", ""]


def left_on_screen(line):
    shown = ""
    for text in line.split("\r"):
        shown = text + shown[len(text) :]
    return shown.rstrip()
