"""Scratch folders are private, and a dead run's are removed by the next."""

import stat
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import leakgauge
from leakgauge.runs import scratch

HOLD = """
import sys
from pathlib import Path
from leakgauge.runs import scratch

folder = Path(sys.argv[1])
folder.mkdir()
scratch.claim(folder)
(folder / "shuffle").write_text("an id beside its secret")
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def other_run(tmp_path):
    command = [sys.executable, "-c", HOLD, tmp_path / "theirs"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        yield process


def next_run(folder):
    folder.mkdir()
    scratch.claim(folder)
    return {path.name for path in folder.parent.iterdir()}


def test_only_a_dead_runs_folder_is_removed(other_run, tmp_path):
    (tmp_path / "leakgauge-results").mkdir()
    assert next_run(tmp_path / "a") == {"theirs", "leakgauge-results", "a"}
    other_run.kill()
    other_run.wait()
    assert next_run(tmp_path / "b") == {"leakgauge-results", "a", "b"}


def test_a_log_that_was_kept_for_the_user_stays(other_run, tmp_path):
    scratch.keep(tmp_path / "theirs")
    other_run.kill()
    other_run.wait()
    assert "theirs" in next_run(tmp_path / "ours")


def test_sparks_folders_and_a_functions_own_are_claimed(spark, tmp_path):
    table = pd.DataFrame({"age": [30, 30, 41]})
    with leakgauge.reidentify(table=table, keys="age", scratch=tmp_path) as result:
        (own,) = tmp_path.iterdir()
        blocks = spark._jvm.org.apache.spark.SparkEnv.get().blockManager().diskBlockManager()
        broadcasts = Path(spark.sparkContext._temp_dir).parent
        for folder in [own, broadcasts, *map(Path, blocks.localDirsString())]:
            assert stat.S_IMODE(folder.stat().st_mode) == 0o700
            assert (folder / scratch.MARKER).exists()
        result.save(tmp_path / "saved")
    assert not (tmp_path / "saved" / scratch.MARKER).exists()
