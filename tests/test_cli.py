"""The commands as users type them, through submit.sh and spark-submit."""

import os
import shutil
import subprocess
import sys

import pytest

from leakgauge.runs import installation
from running import ROOT, SUBMIT, predictions_of, submit, summary_of


def test_the_demo_from_another_folder_with_a_gate_that_survives_a_retry(tmp_path):
    folder = tmp_path / "my audits"
    folder.mkdir()
    first = submit("demo", "--max-risk", 0.05, cwd=folder)
    assert first.returncode == 3, first.stderr
    assert "generated network" in first.stdout
    assert "Verdict at --max-risk 0.05: fail" in first.stdout
    assert not any(
        noise in first.stdout + first.stderr for noise in ("\r", "\x1b", " WARN ", "Exception")
    )
    assert [path.name for path in folder.iterdir()] == ["demo-result"]

    out = folder / "demo-result"
    assert list(predictions_of(out))[:5] == ["method", "user", "value", "score", "rank"]
    assert summary_of(out)["risk"]["low"] > 0.2
    assert (out / "run.log").stat().st_mode & 0o077 == 0
    again = submit("demo", "--max-risk", 0.05, cwd=folder)
    assert (again.returncode, again.stdout) == (3, first.stdout)
    assert "nothing was computed" in again.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inferr", "there is no job 'inferr'"),
        ("infer --out out --attribute a --graph g --top-k many", "--top-k"),
        ("infer --out out --attribute a --edges none.csv --attributes none.csv", "does not exist"),
    ],
)
def test_bad_input_is_one_message_and_code_2(tmp_path, arguments, message):
    done = submit(*arguments.split(), cwd=tmp_path)
    lines = [line for line in done.stderr.splitlines() if "incubator" not in line]
    assert (done.returncode, done.stdout, len(lines)) == (2, "", 1), done.stderr
    assert message in lines[0]
    assert not list(tmp_path.iterdir())


def test_help_needs_no_java(tmp_path):
    command = [sys.executable, "-m", "leakgauge", "infer", "--help"]
    done = subprocess.run(
        command, env={"JAVA_HOME": str(tmp_path)}, capture_output=True, text=True, check=True
    )
    assert "leakgauge infer --edges" in done.stdout


def test_plain_spark_submit_without_the_jar_names_the_remedy(tmp_path):
    command = [installation.spark_submit(), ROOT / "jobs/demo.py", "--out", tmp_path / "out"]
    environment = {
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_HOME": str(installation.spark_home()),
    }
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 2
    assert f"--packages {installation.graphframes_coordinate()}" in done.stderr


def test_without_java_or_conda_submit_prints_the_line_to_run(tmp_path):
    for tool in ("bash", "dirname", "readlink", "head"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    script = shutil.copy(SUBMIT, tmp_path)
    done = subprocess.run(
        [script, "demo"], env={"PATH": str(tmp_path)}, capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "apt-get install openjdk-17" in done.stderr
