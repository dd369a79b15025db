"""`reidentify` on a large generated table, and beside pyCANON on a small one."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.util import find_spec

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from leakgauge.benchmarks.timing import Measured, timed
from leakgauge.microdata.reidentify.audit import Reidentification, reidentify
from leakgauge.microdata.settings import ReidentifySettings
from leakgauge.report.page import TextTable
from leakgauge.runs.memory import MemoryWatch
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.tables.reader import open_frame

FULL_ROWS = 20_000_000
PEER_SHARE = 200  # pyCANON gets one row in this many
VALUES = {"postcode": 2_000, "age": 80, "sex": 2, "job": 12, "diagnosis": 20}
SETTINGS = ReidentifySettings(keys=("postcode", "age", "sex", "job"), sensitive=("diagnosis",))


def generated_people(
    spark: SparkSession, rows: int, seed: int, columns: Mapping[str, int] = VALUES
) -> DataFrame:
    """Independent columns with so many values each, of which the first are the commonest."""

    def skewed(name: str, values: int) -> Column:
        luck = F.pmod(F.xxhash64(F.lit(seed), F.lit(name), "id"), F.lit(2**30)) / 2**30
        number = F.floor(values * luck**2)
        return (F.concat(F.lit("D"), number) if name == "diagnosis" else number).alias(name)

    return spark.range(rows).select(*(skewed(*pair) for pair in columns.items()))


def _ours(rows: int, seed: int, outer: Workspace) -> tuple[Reidentification, Record]:
    workspace = Workspace(outer / str(rows), outer.progress, outer.guard)
    workspace.root.delete()
    (workspace / "people").write_table(generated_people(workspace.spark, rows, seed))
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


def _pycanon(ours: Reidentification, seed: int, workspace: Workspace) -> Record:
    from pycanon import anonymity

    people = generated_people(workspace.spark, ours.rows, seed).toPandas()
    keys, secret = list(SETTINGS.keys), list(SETTINGS.sensitive)
    measures = anonymity.l_diversity, anonymity.t_closeness
    (k, distinct_l, t), seconds = timed(
        lambda: [
            anonymity.k_anonymity(people, keys),
            *(measure(people, keys, secret) for measure in measures),
        ]
    )
    own = ours.sensitive[secret[0]]
    if (k, distinct_l) != (ours.k_anonymity, own.distinct_l) or abs(t - own.t_closeness) > 1e-6:
        raise RuntimeError(f"pyCANON finds k = {k}, l = {distinct_l}, t = {t}, and we do not")
    return {"rows": ours.rows, "classes": ours.classes, "seconds": seconds}


def compare(rows: int, seed: int, workspace: Workspace) -> Measured:
    large = _ours(rows, seed, workspace)[1]
    found, small = _ours(max(100, rows // PEER_SHARE), seed, workspace)
    results = {"reidentify, large": large, "reidentify, small": small}
    title = "Generated people. pyCANON is not installed, so it was not run"
    if find_spec("pycanon"):
        results["pyCANON: k, l and t only"] = peer = _pycanon(found, seed, workspace)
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
    return Measured(
        {"results": results},
        [TextTable(title, ["", "rows", "classes", "seconds", "peak MB"], lines)],
    )
