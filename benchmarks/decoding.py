"""The decoders of counts beside the solver HiGHS, and on Spark at two sizes.

All data is generated.
"""

from __future__ import annotations

from functools import partial
from statistics import median
from typing import Any

import numpy as np
from pyspark.sql import functions as F
from scipy import sparse
from scipy.optimize import linprog

from benchmarks.timing import BenchmarkResult, timed
from leakgauge.counts.decoding.decoders import Release, decode, simulate
from leakgauge.counts.defenses import Defense
from leakgauge.counts.designs.design import Design
from leakgauge.counts.designs.drawing import design_pushes, draw_design
from leakgauge.counts.recover.releases import simulate_releases
from leakgauge.counts.recover.solving import Pushes, solve
from leakgauge.counts.settings import DesignSettings, RecoverSettings
from leakgauge.report.page import TextTable
from leakgauge.runs.monitoring import MemoryWatch
from leakgauge.runs.spark import shuffles_for
from leakgauge.runs.workspace import Record, Workspace

FULL_USERS = 10_000_000
REPEATS = 5
# For each decoder, the articles pushed to each user (k) and the articles per user (beta). bayes
# starts with bounds, so it gets a design on which bounds fails and it must do its own work.
DESIGNS = {"bounds": (3, 0.36), "bayes": (3, 0.31)}


def _feasible_bits(release: Release) -> Any:
    """The peer of `bounds`: a linear program for bits within [0, 1] that give the exact counts."""
    matrix = release.design.matrix
    return (
        linprog(np.ones(matrix.shape[1]), A_eq=matrix, b_eq=release.published, bounds=(0, 1)).x
        > 0.5
    )


def _least_deviation_bits(release: Release) -> Any:
    """The peer of `box`: a linear program for bits within [0, 1] with the least total error.

    The method follows Dinur and Nissim, "Revealing information while preserving privacy" (2003).
    """
    queries, users = release.design.matrix.shape
    slack = sparse.eye_array(queries)
    solved = linprog(
        np.repeat([0, 1], [users, 2 * queries]),
        A_eq=sparse.hstack([release.design.matrix, slack, -slack]),
        b_eq=release.published,
        bounds=[(0, 1)] * users + [(0, None)] * (2 * queries),
    )
    return solved.x[:users] > 0.5


def _beside_highs(decoder: str, peer: Any, problems: list[tuple[Release, Any]]) -> Record:
    """The median time and mean accuracy of a decoder and its peer. A problem has the true bits."""
    decode(decoder, problems[0][0])  # compiles the kernel
    runs: dict[str, list[tuple[float, float]]] = {decoder: [], "highs": []}
    for release, bits in problems:
        # A new Design, so that our time includes every index that it builds.
        design = Design(release.design.starts, release.design.members, release.design.users)
        found, seconds = timed(
            partial(decode, decoder, Release(design, release.published, release.defense))
        )
        runs[decoder].append((seconds, float((found.guesses == bits).mean())))
        guesses, seconds = timed(partial(peer, release))
        runs["highs"].append((seconds, float((guesses == bits).mean())))
    figures = {
        name: {
            "seconds": median(seconds for seconds, _ in timings),
            "accuracy": float(np.mean([accuracy for _, accuracy in timings])),
        }
        for name, timings in runs.items()
    }
    return figures | {"ratio": figures["highs"]["seconds"] / figures[decoder]["seconds"]}


def _highs_table(title: str, decoder: str, results: dict[str, Record]) -> TextTable:
    rows = [
        [
            name,
            *(f"{1000 * result[solver]['seconds']:,.2f}" for solver in (decoder, "highs")),
            f"{result['ratio']:.1f}",
            *(f"{result[solver]['accuracy']:.4f}" for solver in (decoder, "highs")),
        ]
        for name, result in results.items()
    ]
    header = ["problem", f"{decoder} ms", "HiGHS ms", "ratio", f"{decoder} right", "HiGHS right"]
    return TextTable(f"{title} (generated; median of {REPEATS})", header, rows)


def box_beside_highs(rows: int, seed: int) -> BenchmarkResult:
    """`benchmark reconstruct`: twice as many random queries as rows, and a balanced secret."""
    random, results = np.random.default_rng(seed), {}
    for count in sorted({min(rows, 100), rows}):
        defense, problems = Defense("noise", round(count**0.5 / 5, 1)), []
        for _ in range(REPEATS):
            design, bits = (
                Design.of(random.random((2 * count, count)) < 0.5),
                random.random(count) < 0.5,
            )
            problems.append((simulate(design, bits, defense, random)[0], bits))
        results[f"{count:,} rows, {defense}"] = _beside_highs(
            "box", _least_deviation_bits, problems
        )
    return BenchmarkResult(
        {"results": results}, [_highs_table("box beside a linear program", "box", results)]
    )


def _time_on_spark(decoder: str, users: int, seed: int, outer: Workspace) -> Record:
    workspace = Workspace(outer / f"{decoder}-{users}", outer.progress, outer.guard)
    degree, beta = DESIGNS[decoder]
    shape = DesignSettings(users=users, degree=degree, beta=beta, seed=seed)
    (workspace / "pushes").write_table(design_pushes(workspace.spark, shape))
    pushes = Pushes(
        (workspace / "pushes").read_table(), users, shape.articles, degree * users, shape.degrees
    )
    is_interested = F.pmod(F.xxhash64(F.lit(seed), F.col("id").cast("long")), F.lit(10)) == 0
    bits = workspace.spark.range(users).select(
        F.col("id").cast("int"), is_interested.cast("int").alias("value")
    )
    with shuffles_for(workspace.spark, pushes.count):
        releases = simulate_releases(pushes, bits, [Defense()], seed, workspace).table
        with MemoryWatch(workspace.spark) as memory:
            settings = RecoverSettings(decoder=decoder, engine="spark")
            solution, seconds = timed(
                lambda: solve(pushes, releases, [Defense()], settings, workspace)
            )
        wrong = solution.table.where((F.col("probability") > 0.5) != is_interested)
        figures = {
            "users": users,
            "wrong_bits": wrong.count(),
            "converged": solution.run_statuses[0].converged,
            "sweeps": solution.run_statuses[0].sweeps,
            "sweep_seconds": median(solution.sweep_seconds[0]),
            "seconds": seconds,
            "peak_memory_mb": memory.peaks_mb["all_processes"],
        }
    workspace.root.delete()
    return figures


def recovery(users: int, seed: int, workspace: Workspace) -> BenchmarkResult:
    """`benchmark recover`: `bounds` beside HiGHS, then two decoders on Spark at two sizes."""
    random, problems = np.random.default_rng(seed), []
    for _ in range(REPEATS):
        design = draw_design(DesignSettings(users=10_000, degree=3, beta=0.34), random)
        bits = random.permutation(design.users) < 1_000
        problems.append((simulate(design, bits, Defense(), random)[0], bits))
    small = _beside_highs("bounds", _feasible_bits, problems)

    # The full size goes first: if the tenth paid for warming the JVM, growth would look smaller.
    sweeps = {
        name: [_time_on_spark(name, size, seed, workspace) for size in (users, users // 10)]
        for name in DESIGNS
    }
    growth = {
        name: full["sweep_seconds"] / tenth["sweep_seconds"]
        for name, (full, tenth) in sweeps.items()
    }
    rows = [
        [
            f"{name}, k = {DESIGNS[name][0]}, β = {DESIGNS[name][1]}",
            *(
                f"{run[key]:,.0f}"
                for key in ("users", "wrong_bits", "sweeps", "seconds", "peak_memory_mb")
            ),
            f"{run['sweep_seconds']:.2f}",
            f"{run['sweep_seconds'] / runs[1]['sweep_seconds']:.1f}",
        ]
        for name, runs in sweeps.items()
        for run in runs[::-1]
    ]
    header = [
        "decoder",
        "users",
        "wrong bits",
        "sweeps",
        "seconds",
        "peak MB",
        "median sweep",
        "growth",
    ]
    return BenchmarkResult(
        {"bounds_beside_highs": small, "sweeps": sweeps, "growth": growth},
        [
            _highs_table(
                "bounds beside a linear program", "bounds", {"10,000 users, k = 3, β = 0.34": small}
            ),
            TextTable("Sweeps on Spark (generated; a tenth of the users interested)", header, rows),
        ],
    )
