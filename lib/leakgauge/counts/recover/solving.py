"""Decoding numbered releases on Spark: each in a task if it fits one, and otherwise in sweeps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple, dataclass
from functools import reduce
from math import ceil

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.counts.decoding.decoders import Course, Release
from leakgauge.counts.defenses.defense import Defense
from leakgauge.counts.designs.degrees import Degrees
from leakgauge.counts.recover import blocks
from leakgauge.counts.recover.attacks import attack_release
from leakgauge.counts.recover.blocks import FIGURES, Arrays, named, send
from leakgauge.counts.recover.sweeps import Layout, attack_on_spark
from leakgauge.counts.settings import MAX_TASK_PUSHES, RecoverSettings
from leakgauge.errors import InputError
from leakgauge.runs.tasks.slots import task_slots
from leakgauge.runs.workspace import Record, Workspace

BLOCK_PUSHES = 4_000_000


@dataclass(frozen=True)
class Pushes:
    """A design on Spark, whose users and articles are numbered from 0 and all have a push."""

    table: DataFrame  # article, user
    users: int
    articles: int
    count: int
    user_degrees: Degrees


@dataclass(frozen=True)
class Solution:
    table: DataFrame  # case, id, and the RESULT_ROWS
    courses: list[Course]
    sweep_seconds: list[list[float]]  # for each case; none for one that ran in a task
    blocks: int


def refuse_early(
    pushes: DataFrame, rows: int, counts: DataFrame | None, settings: RecoverSettings
) -> None:
    """Refuse what one task cannot hold before the slow work of numbering it."""
    if rows > MAX_TASK_PUSHES and _needs_one_task(settings):
        counted = pushes if counts is None else pushes.join(counts, "article", "left_semi")
        choose_blocks(counted.select("article", "user").distinct().count(), settings)


def _needs_one_task(settings: RecoverSettings) -> bool:
    return settings.decoder == "box" or settings.engine == "task"


def choose_blocks(pushes: int, settings: RecoverSettings) -> int:
    """One block means one task. The number follows the data alone, as the result must."""
    fits = pushes <= MAX_TASK_PUSHES
    if not fits and _needs_one_task(settings):
        raise InputError(
            f"{pushes:,} pushes are past one task's limit of {MAX_TASK_PUSHES:,}, which box and "
            "--engine task are held to; use bayes or bounds with --engine auto"
        )
    return 1 if fits and settings.engine != "spark" else max(2, ceil(pushes / BLOCK_PUSHES))


def solve(
    pushes: Pushes,
    releases: DataFrame,
    defenses: Sequence[Defense],
    settings: RecoverSettings,
    workspace: Workspace,
) -> Solution:
    """Decode the releases: rows of `case` (a place among the defenses), `article` and `count`."""
    count = choose_blocks(pushes.count, settings)
    degrees = pushes.user_degrees
    layout = Layout(
        workspace / "design",
        workspace / "block-counts",
        count,
        pushes.users,
        pushes.count,
        float(degrees.shares @ degrees.degrees),
    )

    def lay_out() -> None:
        blocks.save_design(pushes.table, count, layout.design)
        blocks.save_counts(releases, len(defenses), count, layout.counts)

    def run() -> Record:
        method = _in_tasks if count == 1 else _in_sweeps
        results, courses, seconds = method(layout, defenses, settings, workspace)
        blocks.save_per_user(results, count, workspace / "decoded")
        return {"courses": list(map(asdict, courses)), "seconds": seconds}

    workspace.stage("lay out pushes", lay_out)
    record = workspace.stage("decode", run)
    courses = [Course(**course) for course in record["courses"]]
    return Solution((workspace / "decoded").read_table(), courses, record["seconds"], count)


def _in_tasks(
    layout: Layout, defenses: Sequence[Defense], settings: RecoverSettings, workspace: Workspace
) -> tuple[DataFrame, list[Course], list[list[float]]]:
    def work(task: int, arrays: Arrays) -> Iterator[pa.RecordBatch]:
        design = blocks.design_of(arrays)
        for case, counts in arrays["counts"].items():
            release = Release(design, counts.copy(), defenses[case])
            result, course = attack_release(
                settings.decoder, release, settings.seed, settings.max_sweeps
            )
            yield send(0, "result", result, case)
            yield send(0, FIGURES, np.array(astuple(course), float), case)

    tasks = min(len(defenses), 2 * task_slots(workspace.spark))
    every_task = F.explode(F.sequence(F.lit(0), F.lit(tasks - 1)))
    tables = [
        named(layout.design, "starts", "members", "cuts").withColumn("block", every_task),
        named(layout.counts, "counts").withColumn("block", F.col("source") % tasks),
    ]
    figures = blocks.save(blocks.gather(tables, tasks, work), workspace / "results")
    courses = [
        Course(float(rate), int(sweeps), bool(converged), int(contradictions), bool(differ))
        for rate, sweeps, converged, contradictions, differ in figures.values()
    ]
    return named(workspace / "results", "result"), courses, [[] for _ in courses]


def _in_sweeps(
    layout: Layout, defenses: Sequence[Defense], settings: RecoverSettings, workspace: Workspace
) -> tuple[DataFrame, list[Course], list[list[float]]]:
    runs = [
        attack_on_spark(layout, case, defense, settings.decoder, settings.max_sweeps, workspace)
        for case, defense in enumerate(defenses)
    ]
    results, courses, seconds = zip(*runs, strict=True)
    return reduce(lambda left, right: left.union(right), results), list(courses), list(seconds)
