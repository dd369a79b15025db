"""Running jobs as users do, and in this process where Java's start would add nothing."""

import json
import os
import subprocess
from pathlib import Path

import pandas as pd

from leakgauge.cli import execute
from leakgauge.jobs.catalog import load_job
from leakgauge.jobs.command_line import parse
from leakgauge.runs.monitoring import Progress
from reports import check_readable

ROOT = Path(__file__).resolve().parent.parent
SUBMIT = ROOT / "submit.sh"
# The homework's public columns.
PUBLIC = ["sex", "age", "educ", "married", "divorced", "latino", "black", "asian", "children"]
PUBLIC += ["employed", "militaryservice", "disability", "englishability"]


def settings_of(name, *arguments):
    """A job's checked settings, from the words of its command."""
    return parse(load_job(name), [*map(str, arguments), "--out=unused"])[0]


def run_here(spark, name, *arguments):
    job = load_job(name)
    settings, destination = parse(job, [str(part) for part in arguments])
    code = execute(job, settings, destination, spark, Progress())
    # Every audit that a test runs is also a test of its report.
    report = Path(destination.out) / "report.html"
    if report.exists() and "next_step" in (summary := summary_of(report.parent)):
        check_readable(summary, report.read_text())
    return code


def submit(*arguments, cwd=None, **environment):
    return subprocess.run(
        [SUBMIT, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )


def summary_of(folder):
    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    return json.loads((folder / "summary.json").read_text(), parse_constant=refuse)


def in_order(predictions):
    return predictions.sort_values(["method", "user", "rank"], ignore_index=True)


def predictions_of(folder):
    return in_order(pd.read_parquet(folder / "predictions"))


def assert_same_predictions(first, second, atol=1e-5):
    pd.testing.assert_frame_equal(in_order(first), in_order(second), atol=atol, rtol=0)
