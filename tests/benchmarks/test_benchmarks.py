"""The job `benchmark`: its command line, and what the benchmarks check of their own results."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import leaks
from benchmarks import defending, microdata, releases, scaling
from benchmarks.job import JOB, with_name_flag
from benchmarks.settings import BENCHMARKS, PROPAGATION_PEERS, SMALL_CASES, BenchmarkSettings
from benchmarks.small import CASES
from leakgauge import InputError
from leakgauge.attributes.settings import METHODS
from leakgauge.cli import execute
from leakgauge.jobs.catalog import load_job
from leakgauge.jobs.command_line import parse
from leakgauge.jobs.running import finish
from leakgauge.outcome import Run
from leakgauge.runs.monitoring import Progress
from running import settings_of, submit, summary_of


def parsed(*words):
    return parse(JOB, with_name_flag([str(word) for word in words]))


@pytest.fixture
def benchmark(spark, tmp_path):
    def run(*words):
        assert execute(JOB, *parsed(*words, "--out", tmp_path / "out"), spark, Progress()) == 0
        return summary_of(tmp_path / "out")

    return run


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("small --out here", "small"),
        ("--out small --overwrite targets", "targets"),
        ("--out=here small", "small"),
        ("--attribute targets --out here", "propagation"),
    ],
)
def test_the_name_needs_no_flag(words, name):
    assert parsed(*words.split())[0].name == name


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("scalng", "did you mean 'scaling'"),
        ("recover --graph store", "only propagation, .* take --graph"),
        ("shuffled --targets users.csv", "only accuracy and engines"),
        ("crosstabs --scale 3", "at most 2"),
        ("propagation --peers numpy", "--peers takes scipy"),
    ],
)
def test_wrong_options_are_refused(words, message):
    with pytest.raises(InputError, match=message):
        parsed(*words.split(), "--out=here")


@pytest.mark.spark
def test_submit_runs_a_benchmark_after_sparks_options_and_lists_them_all(tmp_path):
    listed = submit("benchmark", "--help").stdout
    assert all(f"  {name} " in listed for name in BENCHMARKS)
    words = "--master", "local[1]", "benchmark", "reconstruct", "--scale=0.01", "--out=result"
    done = submit(*words, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert summary_of(tmp_path / "result")["spark"]["master"] == "local[1]"


def test_each_case_of_small_is_a_command_that_a_user_could_type():
    assert tuple(CASES) == SMALL_CASES
    tables = {"demo": [], "reidentify": ["table"], "reconstruct": ["table"]}
    for job, *words in (case.words.split() for case in CASES.values()):
        names = tables.get(job, ["edges", "behaviors", "attributes"])
        assert settings_of(job, *words, *(f"--{name}=some.csv" for name in names)).job == job


def test_every_peer_reaches_the_tiled_engines_state(benchmark, town_store):
    options = "--graph", town_store.location, "--values=3", "--steps=1"
    results = benchmark("propagation", *options)["results"]
    assert list(results) == ["tiled", *PROPAGATION_PEERS]
    assert all(results[peer]["largest_difference"] < 1e-6 for peer in PROPAGATION_PEERS)


def test_vial_for_all_targets_agrees_with_single_walks(benchmark, town_store):
    assert benchmark("targets", "--graph", town_store.location)["largest_difference"] < 1e-6


def test_accuracy_scores_stacked_and_its_peers(benchmark, town_store):
    results = benchmark("accuracy", "--graph", town_store.location)["results"]
    assert list(results) == ["stacked", "correct-and-smooth", "boosted-trees"]
    assert all(0.75 < run["auc"] < 1 for runs in results.values() for run in runs)


def test_shuffling_removes_the_leak(benchmark, town_store):
    summary = benchmark("shuffled", "--graph", town_store.location, "--scored=120", "--seeds=2")
    assert list(summary["results"]) == ["120 labelled", "all, with useless columns"]
    lows = [audit["risk"]["low"] for audits in summary["results"].values() for audit in audits]
    assert (len(lows), max(lows) < 0.1) == (4, True)


def test_both_engines_make_the_same_guesses(benchmark, town_store):
    agreement = benchmark("engines", "--graph", town_store.location)["agreement"]
    assert set(agreement) == set(METHODS)
    assert min(agreement.values()) > 0.98


def test_recover_times_both_decoders_on_spark(benchmark):
    summary = benchmark("recover", "--scale=0.0001")
    assert summary["bounds_beside_highs"]["bounds"]["accuracy"] > 0.99
    for decoder in ("bounds", "bayes"):
        assert [size["users"] for size in summary["sweeps"][decoder]] == [1000, 100]


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("reidentify", {1000, 100}),
        ("released", {1000, 100}),
        ("anonymize", {1000, 100, 10}),
        ("crosstabs", {10_000, 1000}),
    ],
)
def test_a_job_on_tables_is_timed_at_each_size(benchmark, monkeypatch, name, rows):
    monkeypatch.setattr(microdata, "CROSSTAB_TRIALS", 2)
    monkeypatch.setattr(releases, "ENGINES", ["task"])  # test_chains.py compares the engines
    results = benchmark(name, "--scale=0.00001")["results"]
    runs = results.values() if isinstance(results, dict) else results
    assert {run["rows"] for run in runs if run["seconds"] > 0} == rows


def test_copied_rows_of_adult_are_found_and_other_people_are_not(benchmark, data, monkeypatch):
    monkeypatch.setattr(releases, "COPIED_SHARES", (0, 0.1))
    results = benchmark("synthetic", "--data", data)["results"]
    assert [run["finds_leak"] for run in results.values()] == [False, True]


def test_private_census_tables_add_up_with_less_error_than_plain_counts(benchmark, data):
    results = benchmark("noisy", "--data", data, "--seeds=4")["results"]
    for kind, most in [("gaussian", 22), ("laplace", 23)]:
        ours, plain = results[f"{kind}, leakgauge"], results[f"{kind}, OpenDP's plain counts"]
        assert (ours["counts"], ours["negative"], ours["spread_of_totals"]) == (3_062, 0, 0)
        assert ours["rmse"] <= most < plain["rmse"]


def test_small_times_a_command_beside_the_counting_script(benchmark, monkeypatch):
    monkeypatch.setitem(CASES, "demo", replace(CASES["demo"], repeats=1))
    timed = benchmark("small", "--cases=demo")["results"]["demo"]
    assert timed["ratio"] == pytest.approx(timed["seconds"][0] / timed["counting_seconds"][0])
    assert timed["risk"]["low"] > 0.5


def test_the_script_guesses_as_attriinfer_does_and_a_difference_is_noticed(workspace):
    pytest.importorskip("duckdb")
    folder = Path(str(workspace.root))
    commands = {}
    for name, words in scaling.commands_for(folder, 20_000, 4).items():
        job, *options = (word.replace("=tiled", "=task") for word in words)
        settings, out = parse(load_job(job), [*options, f"--out={folder / name}"])
        if name in ("generate", "ingest", "attriinfer"):
            commands[name] = finish(load_job(job), settings, out, workspace.spark, Progress())
    ours = commands["attriinfer"] | {"seconds": 3.0, "peak_memory_mb": 1}
    script = scaling.time_script(folder, 4, ours["graph"])
    assert script["spectral_radius"] == pytest.approx(ours["graph"]["spectral_radius"], rel=1e-3)
    assert script["agrees"]
    timed = dict.fromkeys(["ingest", "attriinfer", "default", "gate"], ours)
    ratios = scaling.describe(timed, script | {"seconds": 2.0}).figures["ratios_to_script"]
    assert [ratios[name] for name in scaling.COMPARED] == [3.0, 3.0, 1.5]

    (part,) = folder.glob("attriinfer/predictions/*.parquet")
    pd.read_parquet(part).assign(value="elsewhere").to_parquet(part)
    assert not scaling.time_script(folder, 4, ours["graph"])["agrees"]


def test_the_search_is_set_beside_hiding_and_blurme(benchmark, tmp_path):
    (folder := tmp_path / "data/twitch_en").mkdir(parents=True)
    for name, table in leaks.clubs(np.random.default_rng(0), 800, leak=0.1).items():
        table.rename(columns={"secret": "mature"}).to_csv(folder / f"{name}.csv", index=False)
    results = benchmark("remedies", "--data", folder.parent, "--seeds=1")["results"]
    ours, hiding, blurred = results.values()
    assert (ours["verdict"], hiding["verdict"] != "pass", blurred["verdict"]) == (
        "pass",
        True,
        "fail",
    )
    assert ours["ease"] > 0.7
    assert ours["recommendation"] > hiding["recommendation"]


def test_a_level_of_blend_is_timed_beside_infer(workspace):
    run = Run(BenchmarkSettings(), workspace, workspace / "result")
    timed = defending.time_level(run, 2_000, 2, engine="task")
    assert timed["ratio"] == timed["defend"] / timed["infer"]
    assert 0 < timed["level_alone"] < timed["defend"]
