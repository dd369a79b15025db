"""The promise to users of earlier releases: their stores and results open whole, and compare."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import leakgauge
from leakgauge.runs.result_folder import ResultFolder
from leakgauge.runs.storage import Location
from running import run_here, summary_of

HERE = Path(__file__).parent
# For each stored folder, such as "first/infer", its job and its options without --out.
COMMANDS = {
    f"{release}/{words[-1]}": words[:-2]
    for release in ("first", "second")
    for words in map(str.split, (HERE / release / "commands.txt").read_text().splitlines())
}
STORES = [name for name, (job, *_) in COMMANDS.items() if job == "ingest"]
RESULTS = [name for name in COMMANDS if name not in STORES]
EXIT_CODES = {"pass": 0, "fail": 3, "inconclusive": 4}

# The options that ask today for what an earlier release did by default.
EARLIER_DEFAULTS = {
    "first/infer": ["--risk=average"],
    "first/defend": ["--risk=average", "--keep-ids"],
    "second/defend": ["--keep-ids"],
    "second/anonymize": ["--max-risk=1"],
    "first/recover": ["--risk=average"],
    "first/reconstruct": ["--risk=average", "--queries=80"],
    "first/reidentify": ["--ordered=age"],
}
# These have gained attacks, or a gate that catches more, so their risks may also lie higher.
STRONGER = (
    "first/recover",
    "first/reconstruct",
    "first/membership",
    "first/reidentify",
    "first/defend",
    "second/defend",
    "second/reidentify",
    "second/anonymize",
)
# No random draw goes into these tables.
EXACT_TABLES = ("records", "links")


def command_of(name):
    folder = (HERE / name).parent
    return [folder / word if word == "store" or "/" in word else word for word in COMMANDS[name]]


def tables_in(folder):
    """The names of a folder's tables. Only a store of format 1 has `tiles`, which is not read."""
    return sorted({part.parent.name for part in folder.glob("*/*.parquet")} - {"tiles"})


def assert_same_rows(found, expected):
    order = [name for name in expected if expected[name].dtype.kind != "f"]
    found, expected = (
        table[list(expected)].sort_values(order, ignore_index=True) for table in (found, expected)
    )
    pd.testing.assert_frame_equal(found, expected, atol=2e-3)


def judged_in(summary):
    """The whole result and each of its levels, which all have a risk and a verdict."""
    return {"result": summary} | {level["spec"]: level for level in summary.get("levels", ())}


@pytest.mark.parametrize("name", STORES)
def test_a_store_opens_whole(spark, name):
    store = leakgauge.open_graph(spark, HERE / name)
    manifest = json.loads((HERE / name / "graph.json").read_text())
    assert (store.counts, list(store.warnings)) == (manifest["counts"], manifest["warnings"])
    for table in tables_in(HERE / name):
        stored = pd.read_parquet(HERE / name / table)
        assert len(stored) == store.counts["users" if table == "vertices" else table]
        assert_same_rows(store.table(table).toPandas(), stored)
    graph = store.graphframe()
    assert graph.vertices.count() == store.counts["users"]
    assert graph.edges.count() == store.counts["edges"]


@pytest.mark.parametrize("name", STORES)
def test_the_same_command_stores_the_same_graph(spark, tmp_path, name):
    assert run_here(spark, *command_of(name), "--out", tmp_path / "store") == 0
    then, now = (leakgauge.open_graph(spark, path) for path in (HERE / name, tmp_path / "store"))
    assert then.counts.items() <= now.counts.items()
    about_columns = ("The job ignores", "--behaviors has no column named")  # which are now kept
    assert len(now.warnings) == sum(not text.startswith(about_columns) for text in then.warnings)
    for table in tables_in(HERE / name):
        stored = pd.read_parquet(HERE / name / table).drop(columns="first_share", errors="ignore")
        assert_same_rows(now.table(table).toPandas(), stored)


@pytest.mark.parametrize("name", STORES)
def test_a_store_that_dropped_columns_keeps_its_warnings_and_cannot_pass(spark, name):
    store = leakgauge.open_graph(spark, HERE / name)
    options = {"attribute": "city", "max_risk": 1, "withheld": "order,direction,repeats"}
    with leakgauge.infer(graph=store, **options) as result:
        assert set(store.warnings) <= set(result.warnings)
        assert result.verdict == "inconclusive"
        assert "did not keep: further columns." in result.warnings[0]
        assert "Run ingest again" in result.warnings[0]


def test_an_old_store_passes_once_all_that_it_dropped_is_withheld(spark, tmp_path):
    copy = shutil.copytree(HERE / "second/store", tmp_path / "copy")
    manifest = json.loads((copy / "graph.json").read_text()) | {"warnings": []}
    (copy / "graph.json").write_text(json.dumps(manifest))
    options = {"graph": leakgauge.open_graph(spark, copy), "attribute": "city", "max_risk": 1}
    with leakgauge.infer(**options) as result:
        assert result.verdict == "inconclusive"
        assert "--withheld order,repeats" in result.warnings[0]
    with leakgauge.infer(**options, withheld="order,repeats") as result:
        assert result.verdict == "pass"


@pytest.mark.parametrize("name", ["first/store", "second/store"])
@pytest.mark.parametrize("kept_bytes", [None, 0, 200])
def test_a_store_whose_file_was_lost_or_cut_is_refused(spark, tmp_path, name, kept_bytes):
    copy = shutil.copytree(HERE / name, tmp_path / "copy")
    part = next(copy.glob("behaviors/*.parquet"))
    if kept_bytes is None:
        part.unlink()
    else:
        part.write_bytes(part.read_bytes()[:kept_bytes])
    with pytest.raises(leakgauge.InputError, match=r"is damaged.*behaviors"):
        leakgauge.open_graph(spark, copy)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_folder_is_undamaged(spark, name):
    assert ResultFolder(Location.of(spark, str(HERE / name))).damage() == []


@pytest.mark.parametrize("name", ["first/reidentify", "second/reidentify"])
@pytest.mark.parametrize("pattern", ["summary.json", "report.html", "records/*.parquet"])
def test_a_result_whose_file_was_cut_is_damaged(spark, tmp_path, name, pattern):
    copy = shutil.copytree(HERE / name, tmp_path / "copy")
    file = next(copy.glob(pattern))
    file.write_bytes(file.read_bytes()[:300])
    assert pattern.partition("/")[0] in ResultFolder(Location.of(spark, str(copy))).damage()[0]


@pytest.mark.parametrize("name", RESULTS)
def test_the_same_command_compares_with_a_result_and_finds_its_risks(spark, tmp_path, name):
    earlier, out = HERE / name, tmp_path / "out"
    options = [*EARLIER_DEFAULTS.get(name, ()), "--compare", earlier, "--out", out]
    code = run_here(spark, *command_of(name), *options)
    then, now = summary_of(earlier), summary_of(out)
    assert code == EXIT_CODES[now["verdict"]]
    assert now["verdict"] == then["verdict"] or now["verdict"] != "pass"
    assert now["comparison"]["earlier_version"] == then["leakgauge_version"]
    assert now["comparison"]["earlier_risk"] == then["risk"]

    for part, before in judged_in(then).items():
        after = judged_in(now)[part]
        ceiling = 1 if name in STRONGER else before["risk"]["high"]
        assert before["risk"]["low"] - 1e-6 <= after["risk"]["estimate"] <= ceiling + 1e-6, part
        assert (before["verdict"], after["verdict"]) != ("fail", "pass"), part

    for table in tables_in(earlier):
        found, stored = pd.read_parquet(out / table), pd.read_parquet(earlier / table)
        assert set(stored) <= set(found), table
        if table in EXACT_TABLES:
            assert_same_rows(found, stored)


@pytest.mark.parametrize("name", [name for name in COMMANDS if name.startswith("second/")])
def test_the_same_command_differs_from_a_result_only_in_where_its_inputs_lie(spark, tmp_path, name):
    """So a scheduler's retry after an upgrade finds its result finished."""
    command, copy = command_of(name), shutil.copytree(HERE / name, tmp_path / "copy")
    inputs = {command[place - 1] for place, word in enumerate(command) if isinstance(word, Path)}
    with pytest.raises(leakgauge.InputError, match="differs in") as refusal:
        run_here(spark, *command, "--out", copy)
    differences = str(refusal.value).partition("differs in")[2].partition(";")[0]
    # The ids of --explain are recorded as a digest, into which the inputs' places also go.
    assert set(re.findall(r"--[\w-]+", differences)) - {"--explain"} == inputs
