"""The two promises to users of the first release: their folders open, and their programs run."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import leakgauge
from leakgauge.jobs.catalog import load_job
from leakgauge.runs.results.result_folder import ResultFolder
from leakgauge.runs.results.run_identity import RunIdentity, fingerprint
from leakgauge.runs.storage import Location
from leakgauge.tables.reader import data_files
from running import run_here, summary_of

FIRST = Path(__file__).parent / "first"
COMMANDS = {
    line.split()[0]: line.split()[1:-2]
    for line in (FIRST / "commands.txt").read_text().splitlines()
}
EXIT_CODES = {"pass": 0, "fail": 3, "inconclusive": 4}
# What a run says of itself, and not of the data. The priors now have a solver for one task too.
INCIDENTAL = {"leakgauge_version", "finished_at", "settings", "timings", "peak_memory_mb", "spark"}
INCIDENTAL |= {"text", "engine", "step_seconds", "iterations"}
PINS = {job: ["--risk=average"] for job in ("infer", "defend", "recover")}
PINS["reconstruct"] = ["--risk=average", "--queries=80"]
PINS["reidentify"] = ["--ordered=age"]  # it took any numbers to have an order
# These have more attacks now, or a gate that catches more. Their risks may rise, but not fall.
STRONGER = ("recover", "reconstruct", "membership", "reidentify")
FIRST_ATTACKS = {"least-squares", "box", "bayes", "inner-product", "likelihood-ratio"}


def options_in(folder, job):
    return [folder / word if word == "store" or "/" in word else word for word in COMMANDS[job]]


def without_risks(then, now):
    """Check the risks, and take them and the new attacks out of what is to be the same."""
    for before, after in [
        (then, now),
        *zip(then.get("levels", ()), now.get("levels", ()), strict=True),
    ]:
        assert after["risk"]["estimate"] >= before.pop("risk")["estimate"] - 1e-9
        assert after["verdict"] in (before.pop("verdict"), "fail")
        before.pop("strongest_attack", None)
        if "rates" in after:  # whose interval now pairs the two rates of each trial
            before["even_odds_risk"] = {"estimate": before["even_odds_risk"]["estimate"]}
            after["rates"] = [own for own in after["rates"] if own["attack"] in FIRST_ATTACKS]
    del then["warnings"]
    if "population_unique" in then:  # the form for a large population overstated it
        assert 0.14 < now["population_unique"]["pitman"] < then["population_unique"].pop("pitman")


def without_passes(then):
    """Its command leaves out stacked, so each level's figures hold but none passes."""
    for judged in (then, *then["levels"]):
        judged |= {"trusted": False, "verdict": judged["verdict"].replace("pass", "inconclusive")}
    least = min(then["levels"], key=lambda level: level["risk"]["estimate"])
    then |= {"cheapest_passing": None, "remedy": least["spec"], "risk": least["risk"]}


def assert_still_holds(then, now, place="summary"):
    """Keys may have been added. Of stacked, which has grown stronger, only the keys must stay."""
    if place.endswith((".stacked", ".stacking", ".exposure")) and isinstance(then, dict):
        assert then.keys() <= now.keys(), place
    elif place.endswith(".values.precision") and then and not now:
        assert then["high"] - then["low"] > 0.48, place  # it was of under five users
    elif place == "summary.warnings":  # whose wording may improve
        assert len(then) == len(now), place
    elif isinstance(then, dict):
        assert then.keys() <= now.keys(), place
        for key in then.keys() - INCIDENTAL:
            assert_still_holds(then[key], now[key], f"{place}.{key}")
    elif isinstance(then, list):
        assert len(then) == len(now), place
        for pair in zip(then, now, strict=True):
            assert_still_holds(*pair, place)
    elif isinstance(then, float):
        assert now == pytest.approx(then, rel=1e-3, abs=slack_at(place)), place
    else:
        assert now == then, place


def slack_at(place):
    # On the curve, a processor's rounding can move one of 80 members past a threshold.
    return 0.02 if ".roc." in place else 1e-5


def assert_same_table(found, expected, name):
    if name == "explanations":
        assert (set(found.user), dict(found.dtypes)) == (set(expected.user), dict(expected.dtypes))
        return
    if name == "predictions":
        assert list(found.user) == list(expected.user)
        found, expected = (own.query("method != 'stacked'") for own in (found, expected))
    pd.testing.assert_frame_equal(found, expected, atol=2e-3, obj=name)


def table_in(folder):
    table = pd.read_parquet(folder)
    return table.sort_values(
        [name for name in table if table[name].dtype != float], ignore_index=True
    )


@pytest.mark.parametrize("job", COMMANDS)
def test_the_same_command_gives_the_same_figures_and_tables(spark, tmp_path, job):
    earlier = FIRST / ("store" if job == "ingest" else job)
    comparing = [] if job == "ingest" else ["--compare", earlier, *PINS.get(job, [])]
    code = run_here(spark, job, *options_in(FIRST, job), *comparing, "--out", tmp_path / "out")
    then, now = summary_of(earlier), summary_of(tmp_path / "out")
    if job == "defend":
        without_passes(then)
    assert code == EXIT_CODES[then.get("verdict", "pass")]
    if job in STRONGER:
        without_risks(then, now)
    assert_still_holds(then, now)
    if comparing and job not in (*STRONGER, "defend"):
        assert now["comparison"]["change"]["estimate"] == pytest.approx(0, abs=1e-9)
    for name in (path.name for path in earlier.iterdir() if path.is_dir() and path.name != "tiles"):
        expected = table_in(earlier / name)
        found = table_in(tmp_path / "out" / name)[list(expected)]
        if "attack" in found:
            found = found[found.attack.isin(FIRST_ATTACKS)].reset_index(drop=True)
        assert_same_table(found, expected, name)


def test_a_retry_keeps_a_finished_result_but_not_its_pass(spark, tmp_path, caplog):
    """It named neither --engine nor --risk, whose defaults have changed."""
    caplog.set_level("INFO", "leakgauge")
    folder = shutil.copytree(FIRST, tmp_path / "first")
    record = json.loads((folder / "defend/_leakgauge.json").read_text())
    record["settings"]["graph"] = str(folder / "store")
    record["inputs"]["graph"] = fingerprint(data_files(spark, str(folder / "store")))
    (folder / "defend/_leakgauge.json").write_text(json.dumps(record))
    options = [*options_in(folder, "defend"), "--out", folder / "defend"]
    assert run_here(spark, "defend", *options) == 4
    assert summary_of(folder / "defend") == summary_of(FIRST / "defend")
    with pytest.raises(leakgauge.InputError, match="differs in --engine"):
        run_here(spark, "defend", *options, "--engine=task")
    assert "stale: leakgauge 0.1.0 judged it" in caplog.text
    run_here(spark, "defend", *options, "--overwrite")
    assert list(summary_of(folder / "defend")["risks"]) == ["average", "value", "surest"]


@pytest.mark.parametrize("job", STRONGER)
def test_a_command_that_names_no_newer_option_is_still_the_same_run(job):
    record = json.loads((FIRST / job / "_leakgauge.json").read_text())
    blank = load_job(job).command().make_context(job, [], resilient_parsing=True).params
    blank = json.loads(json.dumps(blank))
    given = {word[2:].replace("-", "_") for word in COMMANDS[job] if word.startswith("--")}
    now = blank | {name: record["settings"][name] for name in given}
    assert RunIdentity(job, now, record["inputs"], "now").differences(record, blank) == []


def test_the_store_opens_whole(spark):
    store = leakgauge.open_graph(spark, FIRST / "store")
    graph, counts = store.graphframe(), store.counts
    assert (graph.vertices.count(), graph.edges.count()) == (counts["users"], counts["edges"])
    for name in ("items", "behaviors", "attributes"):
        assert store.table(name).count() == counts[name]
    assert store.warnings == ()


def test_a_program_for_its_python_interface_runs(spark, tmp_path):
    edges, behaviors, attributes = leakgauge.generate(
        spark, users=300, edges=900, behaviors=1200, values=3, disclosed=0.8, seed=5
    )
    store = leakgauge.ingest(
        edges=edges, behaviors=behaviors, attributes=attributes, out=tmp_path / "store"
    )
    assert isinstance(store, leakgauge.GraphStore)
    assert store.counts == summary_of(FIRST / "store")["counts"]
    then = summary_of(FIRST / "infer")
    options = {"graph": store, "attribute": "city", "holdout": 0.4, "homophily": "spectral"}
    with leakgauge.infer(**options, top_k=2, explain=["17"], scratch=tmp_path) as result:
        assert isinstance(result, leakgauge.Inference)
        assert isinstance(result.risk, leakgauge.Estimate)
        assert vars(result.methods["stacked"].risk) == then["methods"]["stacked"]["risk"]
        assert (result.strongest_method, result.trusted, len(result.warnings)) == (
            "stacked",
            True,
            len(then["warnings"]),
        )
        assert result.counts == then["counts"]
        assert result.propagation["attriinfer"].converged
        assert result.breakdowns["stacked"].by_friends
        assert result.exposure.calibration_error < 0.2
        firsts = result.predictions.where("method = 'stacked' and rank = 1")
        assert firsts.count() == then["counts"]["predicted_users"]
        assert result.explanations.first().user == "17"
    options["risk"] = "average"
    result = leakgauge.defend(**options, methods=["attriinfer"], defense=["decoys:1.5"], seed=0)
    assert isinstance(result, leakgauge.Result)
    assert (
        vars(result.findings.levels[1].risk) == summary_of(FIRST / "defend")["levels"][-1]["risk"]
    )
    assert result.tables["trials"].count() == 2
    result.close()
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


@pytest.mark.parametrize("kept", [0, 200])
def test_a_store_whose_file_was_cut_is_refused(spark, tmp_path, town_store, kept):
    for name, source in {"first": FIRST / "store", "now": str(town_store.location)}.items():
        store = shutil.copytree(source, tmp_path / name)
        part = next((store / "behaviors").glob("*.parquet"))
        part.write_bytes(part.read_bytes()[:kept])
        with pytest.raises(leakgauge.InputError, match=r"is damaged.*behaviors"):
            leakgauge.open_graph(spark, store)
    next((tmp_path / "first/behaviors").glob("*.parquet")).unlink()
    with pytest.raises(leakgauge.InputError, match="behaviors has 0 rows in place of"):
        leakgauge.open_graph(spark, tmp_path / "first")


@pytest.mark.parametrize("pattern", ["summary.json", "report.html", "records/*.parquet"])
def test_its_results_are_whole_until_a_file_is_cut(spark, tmp_path, pattern):
    copy = shutil.copytree(FIRST / "reidentify", tmp_path / "copy")
    folder = ResultFolder(Location.of(spark, str(copy)))
    assert folder.damage() == []
    file = next(copy.glob(pattern))
    file.write_bytes(file.read_bytes()[:300])
    assert folder.damage()[0].startswith(pattern.partition("/")[0])
