import pytest

from benchmarks.small import CASES
from leakgauge.jobs.catalog import load_job
from leakgauge.jobs.command_line import parse


@pytest.mark.parametrize("name", CASES)
def test_each_timed_command_is_one_that_a_user_could_type(name):
    job, *words = CASES[name].words.split()
    tables = {"demo": [], "reidentify": ["table"], "reconstruct": ["table"]}.get(
        job, ["edges", "behaviors", "attributes"]
    )
    files = [f"--{table}=some.csv" for table in tables]
    assert parse(load_job(job), [*words, *files, "--out=result"])[1].out == "result"
