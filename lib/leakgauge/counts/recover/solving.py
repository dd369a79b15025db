"""Decoding releases on Spark: each in one task if it fits, and otherwise in sweeps over blocks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple, dataclass
from functools import reduce
from math import ceil

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.counts.decoding.decoders import Release
from leakgauge.counts.decoding.iteration import RunStatus
from leakgauge.counts.defenses import Defense
from leakgauge.counts.designs.degrees import Degrees
from leakgauge.counts.recover import blocks
from leakgauge.counts.recover.blocks import FOR_DRIVER, BlockedInput, Inbox, read_arrays, send
from leakgauge.counts.recover.one_task import attack_release
from leakgauge.counts.recover.sweeps import attack_in_sweeps
from leakgauge.counts.settings import MAX_TASK_PUSHES, RecoverSettings
from leakgauge.errors import InputError
from leakgauge.runs.spark import task_slots
from leakgauge.runs.workspace import Record, Workspace

PUSHES_PER_BLOCK = 4_000_000

# The `result` arrays of all releases, and each release's run status and seconds for each sweep.
_Results = tuple[DataFrame, list[RunStatus], list[list[float]]]


@dataclass(frozen=True)
class Pushes:
    """A design on Spark, whose users and articles are numbered from 0 and all have a push."""

    table: DataFrame  # article, user
    users: int
    articles: int
    count: int  # of the pushes
    user_degrees: Degrees


@dataclass(frozen=True)
class Solution:
    """The results of the attacks on some releases. Each list has an entry for each release."""

    table: DataFrame  # release, the user's id, and a column for each of the `RESULT_ROWS`
    run_statuses: list[RunStatus]
    sweep_seconds: list[list[float]]  # empty for a release that was decoded in one task
    blocks: int


def by_release(values: Sequence[object]) -> Column:
    """A column that gives each row the value for its `release`."""
    return F.get(F.lit(list(values)), F.col("release"))


def refuse_if_too_large(
    pushes: DataFrame, rows: int, counts: DataFrame | None, settings: RecoverSettings
) -> None:
    """If the settings need one task, refuse too many pushes before the slow work of numbering."""
    if rows > MAX_TASK_PUSHES and _needs_one_task(settings):
        counted = pushes if counts is None else pushes.join(counts, "article", "left_semi")
        _block_count(counted.select("article", "user").distinct().count(), settings)


def _needs_one_task(settings: RecoverSettings) -> bool:
    return settings.decoder == "box" or settings.engine == "task"


def _block_count(pushes: int, settings: RecoverSettings) -> int:
    """One block means one task. The number must not depend on the cluster, or the result would."""
    fits = pushes <= MAX_TASK_PUSHES
    if not fits and _needs_one_task(settings):
        raise InputError(
            f"{pushes:,} pushes are past one task's limit of {MAX_TASK_PUSHES:,}, and "
            "--decoder box and --engine task work only in one task. Use --decoder bayes or bounds, "
            "with --engine auto."
        )
    return 1 if fits and settings.engine != "spark" else max(2, ceil(pushes / PUSHES_PER_BLOCK))


def solve(
    pushes: Pushes,
    releases: DataFrame,
    defenses: Sequence[Defense],
    settings: RecoverSettings,
    workspace: Workspace,
) -> Solution:
    """Decode rows of `release`, `article` and `count`. Release i was made with `defenses[i]`."""
    degrees, block_count = pushes.user_degrees, _block_count(pushes.count, settings)
    blocked = BlockedInput(
        design=workspace / "design",
        counts=workspace / "block-counts",
        blocks=block_count,
        users=pushes.users,
        pushes=pushes.count,
        articles_per_user=float(degrees.shares @ degrees.degrees),
    )

    def prepare() -> None:
        blocks.save_design(pushes.table, block_count, blocked.design)
        blocks.save_counts(releases, len(defenses), block_count, blocked.counts)

    def decode() -> Record:
        method = _decode_in_tasks if block_count == 1 else _decode_in_sweeps
        results, statuses, seconds = method(blocked, defenses, settings, workspace)
        blocks.save_per_user(results, block_count, workspace / "decoded")
        return {"run_statuses": [asdict(status) for status in statuses], "seconds": seconds}

    workspace.stage("prepare the counts for decoding", prepare)
    record = workspace.stage("decode the counts", decode)
    statuses = [RunStatus(**status) for status in record["run_statuses"]]
    return Solution((workspace / "decoded").read_table(), statuses, record["seconds"], block_count)


def _decode_in_tasks(
    blocked: BlockedInput,
    defenses: Sequence[Defense],
    settings: RecoverSettings,
    workspace: Workspace,
) -> _Results:
    """Every task gets the whole design, which is block 0, and a share of the releases."""

    def decode_share(task: int, inbox: Inbox) -> Iterator[pa.RecordBatch]:
        design = blocks.design_of(inbox)
        for number, counts in inbox["counts"].items():
            release = Release(design, counts.copy(), defenses[number])
            result, status = attack_release(
                settings.decoder, release, settings.seed, settings.max_sweeps
            )
            yield send(0, "result", result, number)
            yield send(0, FOR_DRIVER, np.array(astuple(status), float), number)

    tasks = min(len(defenses), 2 * task_slots(workspace.spark))
    every_task = F.explode(F.sequence(F.lit(0), F.lit(tasks - 1)))
    tables = [
        read_arrays(blocked.design, *blocks.DESIGN_ARRAYS).withColumn("block", every_task),
        read_arrays(blocked.counts, "counts").withColumn("block", F.col("source") % tasks),
    ]
    as_numbers = blocks.save(blocks.deliver(tables, tasks, decode_share), workspace / "results")
    statuses = [
        RunStatus(float(rate), int(sweeps), bool(converged), int(contradictions), bool(differ))
        for rate, sweeps, converged, contradictions, differ in as_numbers.values()
    ]
    return read_arrays(workspace / "results", "result"), statuses, [[] for _ in statuses]


def _decode_in_sweeps(
    blocked: BlockedInput,
    defenses: Sequence[Defense],
    settings: RecoverSettings,
    workspace: Workspace,
) -> _Results:
    """One release after another, each on all blocks."""
    runs = [
        attack_in_sweeps(blocked, release, defense, settings, workspace)
        for release, defense in enumerate(defenses)
    ]
    results, statuses, seconds = zip(*runs, strict=True)
    return reduce(lambda left, right: left.union(right), results), list(statuses), list(seconds)
