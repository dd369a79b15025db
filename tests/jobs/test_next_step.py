"""The command that a report suggests runs as it is written, and leads on to a remedy."""

import subprocess
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leakgauge
from leakgauge.jobs.catalog import load_job
from leakgauge.jobs.command_line import parse, shell_command
from reports import suggested_command
from running import run_here, summary_of

AWKWARD = st.text("a ,'\"$`;*\\\t\n\x1bé東-", min_size=1, max_size=8)
NAMES = AWKWARD.map(lambda text: "a" + text.replace("\n", "") + "z")


@settings(max_examples=30)
@given(AWKWARD, st.lists(NAMES, min_size=1, max_size=3, unique=True), st.booleans())
def test_bash_reads_a_suggested_command_back_as_the_same_options(path, columns, refine):
    job = load_job("reconstruct")
    options = {"table": path, "secret": "s", "crosstab": [columns, ["b"]], "public": columns}
    options |= {"defense": ["none", "noise:1,2"], "refine": refine, "max_risk": 0.1}
    command = shell_command(job, options | {"out": path})
    assert command.isprintable()
    script = 'leakgauge() { printf "%s\\0" "${@:2}"; }; ' + command
    words = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    read, destination = parse(job, words.decode().split("\0")[:-1])
    assert (read, destination.out) == (job.settings(**options), path)


@pytest.fixture
def people():
    return pd.DataFrame({"zip, 5": [f"z{n % 3}" for n in range(30)], "age": range(20, 50)})


def test_the_next_commands_lead_from_a_leak_to_a_table_that_passes(spark, people, tmp_path):
    people.to_csv(tmp_path / "it's.csv", index=False)
    options = "--table", tmp_path / "it's.csv", '--keys="zip, 5",age', "--ordered=age", "--min-k=3"
    assert run_here(spark, "reidentify", *options, "--out", tmp_path / "audit") == 3
    name, arguments = suggested_command(summary_of(tmp_path / "audit"))
    assert (name, run_here(spark, name, *arguments)) == ("anonymize", 0)
    written = pd.read_csv(tmp_path / "audit-anonymized/table.csv")
    assert written.value_counts().min() >= 3


@pytest.mark.parametrize(("job", "rule"), [("reidentify", "--min-k=3"), ("anonymize", "--k=3")])
def test_households_that_stand_out_pass_without_their_ids(spark, tmp_path, job, rule):
    homes = [home for home in range(1, 6) for _ in range(home)]  # no two are of one size
    pd.DataFrame({"home": homes, "town": "a", "pet": "cat"}).to_csv(tmp_path / "t.csv", index=False)
    options = "--table", tmp_path / "t.csv", "--keys=town", "--household=home", rule
    assert run_here(spark, job, *options, "--out", tmp_path / "audit") == 3
    name, arguments = suggested_command(summary_of(tmp_path / "audit"))
    assert (name, run_here(spark, name, *arguments)) == (job, 0)
    assert summary_of(Path(arguments[-1]))["settings"]["drop"] == ["home"]


def test_a_python_caller_is_given_a_call(spark, people):
    result = leakgauge.reidentify(table=people, keys=["zip, 5", "age"], max_risk=0.1)
    call = result.summary["next_step"]["command"]
    assert call in str(result)
    assert eval(call, {"leakgauge": leakgauge, "table": people}).verdict == "pass"


@pytest.mark.parametrize("max_risk", [None, 0.2])
def test_a_limit_that_the_user_did_not_set_is_called_an_example(spark, people, max_risk):
    table = people.assign(ill=people.age % 2)
    audit = {"secret": "ill", "crosstab": ["age"], "trials": 1, "max_risk": max_risk}
    step = leakgauge.reconstruct(table=table, **audit).summary["next_step"]
    assert "max_risk=0.2" in step["command"]
    assert ("0.2 is only an example" in step["advice"]) == (max_risk is None)


def test_a_command_that_would_be_refused_is_not_suggested(spark, people, tmp_path):
    people.to_csv(tmp_path / "people.csv", index=False)
    people.rename(columns={"age": "years"}).to_csv(tmp_path / "known.csv", index=False)
    tables = "--table", tmp_path / "people.csv", "--auxiliary", tmp_path / "known.csv"
    options = *tables, "--keys=age", "--columns=auxiliary.age=years"
    run_here(spark, "reidentify", *options, "--out", tmp_path / "audit")
    step = summary_of(tmp_path / "audit")["next_step"]
    assert (step["command"], "anonymize" in step["advice"]) == (None, True)
