"""The commands as users type them, through submit.sh and spark-submit."""

import os
import re
import shutil
import subprocess
import sys

import pyspark
import pytest

from leakgauge import cli
from leakgauge.jobs.catalog import JOBS
from leakgauge.runs import installation
from leakgauge.runs.submission import QUICK_JAVA
from running import ROOT, SUBMIT, submit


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


def test_help_needs_no_java_and_none_of_the_slow_libraries(tmp_path):
    program = f"""
import contextlib, sys
from leakgauge.cli import main
for job in {list(JOBS)}:
    sys.argv[1:] = [job, "--help"]
    with contextlib.suppress(SystemExit):
        main()
"""
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", program],
        env={"JAVA_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        check=True,
    )
    for job in JOBS:
        assert f"Example:\n    leakgauge {job} " in done.stdout
    slow = "numba|sklearn|matplotlib"
    if not pyspark.__version__.startswith("3."):  # there, GraphFrames itself imports SciPy
        slow += "|scipy"
    assert not re.search(rf"\| +({slow})$", done.stderr, re.MULTILINE)


@pytest.mark.spark
def test_plain_spark_submit_without_the_jar_names_the_remedy(tmp_path):
    command = [installation.spark_submit(), ROOT / "jobs/demo.py", "--out", tmp_path / "out"]
    environment = {
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_SUBMIT_OPTS": QUICK_JAVA,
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


@pytest.mark.parametrize(
    ("error", "resumes"),
    [(OSError("No space left on device"), True), (KeyboardInterrupt(), True), (KeyError(1), False)],
)
def test_only_a_cause_outside_the_job_is_said_to_be_cured_by_resuming(error, resumes):
    assert ("resumes" in cli._explained(error)) == resumes
