"""The Python functions: their keywords, their verdicts and the folders that they save."""

import inspect
import pickle
import re
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import leakgauge
from leakgauge import InputError
from leakgauge.jobs.catalog import JOBS, load_job
from leakgauge.jobs.python_calls import read_keywords
from leakgauge.runs.identity import RunIdentity
from running import ROOT, run_here, settings_of, summary_of

FUNCTIONS = [name for name in JOBS if name in leakgauge.__all__]
PEOPLE = pd.DataFrame({"<b>$zip$": [*"aaabbbcc"], "ill": [*"ynyynyyy"]})
KEY = PEOPLE.columns[0]
# The least that each job needs.
NEEDED = {
    "generate": {},
    "ingest": {"edges": "e", "profiles": "p"},
    "infer": {"graph": "g", "attribute": "a"},
    "defend": {"graph": "g", "attribute": "a"},
    "design": {"users": 100, "beta": 0.5, "degree": 3},
    "recover": {"pushes": "p", "truth": "t"},
    "thresholds": {},
    "reidentify": {"table": "t", "keys": "a"},
    "anonymize": {"table": "t", "keys": "a", "k": 2},
    "reconstruct": {"table": "t", "public": "a", "secret": "s"},
    "membership": {"table": "t", "population": "p", "public": "a"},
}


def options_by_flags(name, flags=""):
    needed = [f"--{keyword}={value}" for keyword, value in NEEDED[name].items()]
    return settings_of(name, *needed, *flags.split())


def options_by_keywords(name, keywords):
    return read_keywords(load_job(name).settings, keywords)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_its_jobs_options_with_their_defaults_and_help(name):
    function, expected = getattr(leakgauge, name), options_by_flags(name)
    defaults = {key: own.default for key, own in inspect.signature(function).parameters.items()}
    assert defaults.keys() - {"spark", "out", "overwrite"} == expected.options.keys()
    own = {key: defaults[key] for key in expected.options}
    assert options_by_keywords(name, own | NEEDED[name]) == expected

    assert re.findall(r"^(\w+)\n    \S", function.__doc__, re.MULTILINE) == list(defaults)
    assert not re.search("--[a-z]|repeated|exit 3", function.__doc__)
    example = function.__doc__.partition(f"leakgauge.{name}(")[2]
    assert set() < set(re.findall(r"(\w+)=", example)) <= defaults.keys()


@pytest.mark.parametrize(
    ("name", "keywords", "flags"),
    [
        ("membership", {"queries": "100,200"}, "--queries=100,200"),
        ("membership", {"queries": np.array([1e2, 2e2])}, "--queries=100,200"),
        ("membership", {"crosstab": [("a", "b,c"), "d"]}, '--crosstab=a,"b,c" --crosstab=d'),
        ("reidentify", {"sensitive": {"y", "x"}, "min_k": np.int8(3)}, "--sensitive=x,y --min-k=3"),
        ("recover", {"defense": "noise:1,2", "protect": 1}, "--defense=noise:1,2 --protect=1"),
        ("infer", {"protect": "a,b", "top_k": None}, "--protect=a,b"),
        ("infer", {"columns": {"src": "follower"}}, "--columns=src=follower"),
        ("infer", {"columns": {"targets": {"user": "id"}}}, "--columns=targets.user=id"),
        ("infer", {"sheet": {"edges": "A"}, "skip_rows": 2}, "--sheet=edges=A --skip-rows=2"),
        ("infer", {"no_header": "edges", "delimiter": ","}, "--no-header=edges --delimiter=,"),
        ("infer", {"homophily": 0.01, "edges_header": False}, "--homophily=0.01 --no-edges-header"),
    ],
)
def test_keywords_mean_what_flags_do(name, keywords, flags):
    ours, theirs = options_by_keywords(name, NEEDED[name] | keywords), options_by_flags(name, flags)
    for key, option in ours.options.items():
        assert option.saved(getattr(ours, key)) == option.saved(getattr(theirs, key))


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("infer", {"max_risks": 0.1}, "'max_risks'; did you mean max_risk="),
        ("infer", {"out": "audit"}, r"call save\(folder\)"),
        ("infer", {"top_k": 2.5}, "takes a whole number.* not '2.5'.*is top_k="),
        ("infer", {"top_k": [1, 2]}, "takes one value, not a list.*is top_k="),
        ("infer", {"engine": "tiles"}, "did you mean 'tiled'"),
        ("infer", {"sheet": {"edge": "Friends"}}, "did you mean 'edges'"),
        ("infer", {"attribute": None}, r"needs --attribute.*is attribute="),
        ("reidentify", {"max_risk": float("nan")}, "from 0 to 1.*is max_risk="),
        ("reidentify", {"max_risk": True}, "from 0 to 1.*is max_risk="),
        ("reidentify", {"table": PEOPLE.ill}, r"not a pandas Series; convert it with .to_frame"),
        ("anonymize", {"hierarchies": {"a": PEOPLE}}, "takes a folder's path, not a dict"),
        ("generate", {"spark": 2000}, "only keywords"),
    ],
)
def test_a_wrong_keyword_or_value_is_both_kinds_of_error(name, keywords, message):
    with pytest.raises(TypeError, match=message) as caught:
        getattr(leakgauge, name)(**NEEDED[name] | keywords)
    assert isinstance(caught.value, InputError)


def test_a_message_tells_the_keywords_for_its_flags():
    with pytest.raises(InputError, match=r"--top-k takes .*\(In Python, --top-k is top_k=\)"):
        leakgauge.infer(**NEEDED["infer"], top_k=0)


def test_columns_that_may_have_been_meant_as_one_table_are_refused():
    with pytest.raises(InputError, match=r"give crosstab=\[\['a', 'b'\]\]"):
        options_by_keywords("membership", NEEDED["membership"] | {"crosstab": ["a", "b"]})


@pytest.mark.parametrize("stored", ["city", ["city"]])
def test_stored_settings_are_compared_by_their_meaning(stored):
    settings = options_by_keywords("infer", {"graph": "g", "attribute": "city", "top_k": 5})
    saved = {name: own.saved(getattr(settings, name)) for name, own in settings.options.items()}
    identity = RunIdentity("infer", saved, {}, "", settings.options)
    earlier = {"graph": "g", "attribute": stored, "withheld": None, "gone": 1, "engine": "other"}
    assert identity.changed_settings(earlier) == ["top_k", "engine"]


def test_a_callers_data_does_not_travel_with_the_settings():
    settings = options_by_keywords("reidentify", {"table": PEOPLE, "keys": "ill"})
    assert settings.table.content is PEOPLE
    assert pickle.loads(pickle.dumps(settings)).table.content is None


def modes(folder):
    """Each entry's permissions, and those of the files in it."""
    return {
        (path.relative_to(folder).parts[0], path.is_dir(), stat.S_IMODE(path.stat().st_mode))
        for path in folder.rglob("[!.]*")
        if path.name != "run.log"
    }


def test_a_result_from_a_path_is_the_commands_own(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # which Java does not follow
    PEOPLE.to_csv("people.csv", index=False)
    flags = ["--table", tmp_path / "people.csv", "--keys", KEY, "--k=3", "--max-risk=0.1"]
    flags += ["--keep=ill"]
    assert run_here(spark, "anonymize", *flags, "--out", tmp_path / "command") == 0
    with leakgauge.anonymize(
        table=Path("people.csv"), keys=KEY, k=3, max_risk=0.1, keep="ill"
    ) as result:
        result.save("saved")
        result.save("command")  # which already holds this result
        with pytest.raises(InputError, match="overlap"):
            result.save(".")
    ours, theirs = summary_of(tmp_path / "saved"), summary_of(tmp_path / "command")
    assert (result.verdict, result.summary) == ("pass", ours)
    assert {key for key in theirs if ours[key] != theirs[key]} <= {
        "finished_at",
        "timings",
        "peak_memory_mb",
        "next_step",  # a Python call in the place of a command
        "text",
    }
    assert ours["text"][:-1] == theirs["text"][:-1]
    assert modes(tmp_path / "saved") == modes(tmp_path / "command")
    saved, written = (Path(own, "table.csv").read_text().split() for own in ("saved", "command"))
    assert sorted(saved) == sorted(written)

    assert run_here(spark, "anonymize", *flags, "--out", tmp_path / "saved") == 0
    assert summary_of(tmp_path / "saved") == ours  # it computed nothing
    PEOPLE[:-1].to_csv("people.csv", index=False)
    with pytest.raises(InputError, match="differs in the files of --table"):
        run_here(spark, "anonymize", *flags, "--out", tmp_path / "saved")


def test_a_saved_frame_is_never_taken_for_other_data(spark, tmp_path):
    out, gate = tmp_path / "out", {"keys": KEY, "keep": "ill", "min_k": 2}
    safe = leakgauge.reidentify(table=PEOPLE, **gate)
    safe.save(out)
    safe.save(out)
    unsafe = leakgauge.reidentify(table=PEOPLE[:-1], **gate, compare=out)
    assert (safe.verdict, unsafe.verdict) == ("pass", "fail")
    assert unsafe.summary["comparison"]["change"]["estimate"] == pytest.approx(1 / 7)
    with pytest.raises(InputError, match=r"the call that gave --table.*overwrite=True"):
        unsafe.save(out)
    assert summary_of(out)["verdict"] == "pass"
    unsafe.save(out, overwrite=True)
    assert (summary_of(out)["verdict"], len(pd.read_parquet(out / "records"))) == ("fail", 7)
    with pytest.raises(InputError, match="leakgauge did not write"):
        unsafe.save(tmp_path, overwrite=True)

    for result in (safe, unsafe):
        result.close()
    with pytest.raises(InputError, match="was closed"):
        safe.save(tmp_path / "late")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]

    shown = unsafe._repr_html_()
    assert "Fail <small>at --min-k 2</small>" in shown
    assert "&lt;b&gt;$zip$" in shown
    assert not re.search("<(b|body|html|meta|script)[ >]", shown)
    rules = re.sub(r"/\*.*?\*/|@media print \{", "", shown.split("style>")[1], flags=re.DOTALL)
    selectors = re.findall(r"([^{},]+)[,{]", re.sub(r"\{.*\}", "{}", rules))
    scopes = {selector.split()[0] for selector in selectors}
    assert scopes == {".leakgauge", "div.leakgauge", "body.leakgauge"}


def test_a_repeated_call_gives_the_same_release_in_another_result(spark, tmp_path):
    table, queries = tmp_path / "people.csv", tmp_path / "queries.txt"
    # So many rows that the noise cannot leave only zeros, which would not be written.
    pd.concat([PEOPLE] * 50).rename(columns={KEY: "zip"}).to_csv(table, index=False)
    queries.write_text("zip = 'a'\nzip = 'b'\n")
    options = {"table": table, "secret": "ill", "public": "zip", "predicates": str(queries)}
    options |= {"defense": "laplace:0.1", "trials": 2, "max_risk": 1, "write_release": True}
    options |= {"attacks": "bayes", "single_target": False}
    with leakgauge.reconstruct(**options) as first, leakgauge.reconstruct(**options) as second:
        first.save(tmp_path / "out")
        with pytest.raises(InputError, match="holds another result"):
            second.save(tmp_path / "out")
        with pytest.warns(UserWarning, match="deletes the release"):
            second.save(tmp_path / "out", overwrite=True)
        drawn = [row["count"] for row in first.tables["release"].collect()]
    assert list(pd.read_csv(tmp_path / "out/release.csv")["count"]) == drawn
    assert summary_of(tmp_path / "out")["release"]["epsilon_spent"] == pytest.approx(0.1)


def test_runs_leave_the_callers_session_as_it_was(spark, tmp_path, monkeypatch):
    def state():
        cached = spark.sparkContext._jsc.getPersistentRDDs().size()
        return set(map(tuple, spark.sql("set").collect())), cached, table.is_cached

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    table = spark.range(9).selectExpr("id % 4 as zip").cache()
    table.count()
    before = state()
    for result in (
        leakgauge.reidentify(table=table, keys="zip"),
        leakgauge.thresholds(degrees=3, betas=0.5, users=50, trials=1),
    ):
        with result:
            assert isinstance(result, leakgauge.Result)
            assert all(frame.count() for frame in result.tables.values())
    assert state() == before
    assert not list(Path(tmp_path).glob("leakgauge-*"))
    table.unpersist(blocking=True)


@pytest.mark.spark
def test_the_example_needs_no_session_and_spark_prints_no_trace(tmp_path):
    # Spark hangs up on the worker behind `head`, and at exit on the one that is idle.
    program = f"""
import runpy, leakgauge
runpy.run_path({str(ROOT / "docs/example.py")!r})
edges = leakgauge.generate(users=500).edges
edges.head()
edges.count()
"""
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    assert [line.split()[-1] for line in done.stdout.splitlines()] == ["fail", "pass"]
    assert summary_of(tmp_path / "example-result")["comparison"]["change"]["estimate"] < 0


def test_the_manual_lists_every_public_name():
    names = (ROOT / "docs/python.md").read_text().split("\n## ")[1]
    listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|[^|]*", names, re.MULTILINE)))
    assert sorted(listed) == leakgauge.__all__
    assert all(callable(getattr(leakgauge, name)) for name in listed)
