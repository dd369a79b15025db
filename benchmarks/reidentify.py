"""`reidentify` on a large generated table, and beside pyCANON on a small one."""

from __future__ import annotations

from importlib.util import find_spec

from benchmarks.people import generated_people
from benchmarks.timing import BenchmarkResult, empty_workspace, timed
from leakgauge.microdata.reidentify.audit import reidentify
from leakgauge.microdata.reidentify.findings import Reidentification
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.report.page import TextTable
from leakgauge.runs.monitoring import MemoryWatch
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.tables.reader import open_frame

FULL_ROWS = 20_000_000
SMALL_TABLE_DIVISOR = 200  # the small table, which pyCANON also gets, is this many times smaller
VALUE_COUNTS = {"postcode": 2_000, "age": 80, "sex": 2, "job": 12, "diagnosis": 20}
SETTINGS = ReidentifySettings(keys=("postcode", "age", "sex", "job"), sensitive=("diagnosis",))


def _time_reidentify(rows: int, seed: int, outer: Workspace) -> tuple[Reidentification, Record]:
    workspace = empty_workspace(outer, str(rows))
    (workspace / "people").write_table(generated_people(workspace.spark, rows, seed, VALUE_COUNTS))
    table = open_frame((workspace / "people").read_table(), SETTINGS.schemas[0])
    with MemoryWatch(workspace.spark) as memory:
        found, seconds = timed(lambda: reidentify(table, None, SETTINGS, workspace.root, workspace))
    figures = {
        "rows": rows,
        "classes": found.classes,
        "seconds": seconds,
        "stages": workspace.seconds,
    }
    return found, figures | {"peak_memory_mb": memory.peaks_mb["all_processes"]}


def _time_pycanon(ours: Reidentification, seed: int, workspace: Workspace) -> Record:
    """Time pyCANON's k-anonymity, l-diversity and t-closeness, and check that they equal ours."""
    from pycanon import anonymity

    people = generated_people(workspace.spark, ours.rows, seed, VALUE_COUNTS).toPandas()
    keys, secret = list(SETTINGS.keys), list(SETTINGS.sensitive)
    measures = anonymity.l_diversity, anonymity.t_closeness
    (k, distinct_l, t), seconds = timed(
        lambda: [
            anonymity.k_anonymity(people, keys),
            *(measure(people, keys, secret) for measure in measures),
        ]
    )
    diversity = ours.sensitive[secret[0]]
    if (k, distinct_l) != (ours.k_anonymity, diversity.distinct_l) or abs(
        t - diversity.t_closeness
    ) > 1e-6:
        raise RuntimeError(f"pyCANON finds k = {k}, l = {distinct_l}, t = {t}, and we do not")
    return {"rows": ours.rows, "classes": ours.classes, "seconds": seconds}


def compare(rows: int, seed: int, workspace: Workspace) -> BenchmarkResult:
    large = _time_reidentify(rows, seed, workspace)[1]
    found, small = _time_reidentify(max(100, rows // SMALL_TABLE_DIVISOR), seed, workspace)
    results = {"reidentify, large": large, "reidentify, small": small}
    title = "Generated people. pyCANON is not installed, so it was not run"
    if find_spec("pycanon"):
        results["pyCANON: k, l and t only"] = peer = _time_pycanon(found, seed, workspace)
        title = (
            f"Generated people. pyCANON agrees, in {peer['seconds'] / small['seconds']:.1f} times "
            "our time"
        )
    lines = [
        [
            name,
            f"{run['rows']:,}",
            f"{run['classes']:,}",
            f"{run['seconds']:.1f}",
            str(run.get("peak_memory_mb", "-")),
        ]
        for name, run in results.items()
    ]
    return BenchmarkResult(
        {"results": results},
        [TextTable(title, ["", "rows", "classes", "seconds", "peak MB"], lines)],
    )
