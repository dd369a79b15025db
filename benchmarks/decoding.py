"""The decoders of counts beside the solver HiGHS, and on Spark at two sizes."""

from __future__ import annotations

from functools import partial
from statistics import median
from typing import Any

import numpy as np
from pyspark.sql import functions as F
from scipy import sparse
from scipy.optimize import linprog

import leakgauge
from benchmarks.measuring import Figures, Measured, call, cost_of, tabulate, timed
from benchmarks.settings import BenchmarkSettings
from leakgauge.counts.decoding.decoders import decode
from leakgauge.counts.decoding.problem import Design, Release, simulate
from leakgauge.counts.defenses import Defense
from leakgauge.counts.design import draw_design
from leakgauge.counts.settings import DesignSettings
from leakgauge.outcome import Run
from leakgauge.report.page import TextTable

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


def _beside_highs(decoder: str, peer: Any, problems: list[tuple[Release, Any]]) -> Figures:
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


def _highs_table(decoder: str, results: dict[str, Figures]) -> TextTable:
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
    return TextTable(f"{decoder} beside a linear program (median of {REPEATS})", header, rows)


def reconstruct(settings: BenchmarkSettings, run: Run) -> Measured:
    results = box_beside_highs(settings.scaled(2_000, least=10), settings.seed)
    return Measured({"results": results}, [_highs_table("box", results)])


def box_beside_highs(rows: int, seed: int) -> dict[str, Figures]:
    """Each problem has twice as many random queries as rows, and a balanced secret."""
    random, results = np.random.default_rng(seed), {}
    for count in sorted({min(rows, 100), rows}):
        defense, problems = Defense("noise", round(count**0.5 / 5, 1)), []
        for _ in range(REPEATS):
            design = Design.of(random.random((2 * count, count)) < 0.5)
            bits = random.random(count) < 0.5
            problems.append((simulate(design, bits, defense, random)[0], bits))
        name = f"{count:,} rows, {defense}"
        results[name] = _beside_highs("box", _least_deviation_bits, problems)
    return results


def recover(settings: BenchmarkSettings, run: Run) -> Measured:
    random, problems = np.random.default_rng(settings.seed), []
    for _ in range(REPEATS):
        design = draw_design(DesignSettings(users=10_000, degree=3, beta=0.34), random)
        bits = random.permutation(design.users) < 1_000
        problems.append((simulate(design, bits, Defense(), random)[0], bits))
    small = _beside_highs("bounds", _feasible_bits, problems)

    users, sweeps, growth, rows = settings.scaled(10_000_000, least=1_000), {}, {}, {}
    for decoder, (degree, beta) in DESIGNS.items():
        # The full size goes first: if the tenth warmed the JVM, growth would look smaller.
        full, tenth = (_time_on_spark(run, decoder, size) for size in (users, users // 10))
        sweeps[decoder] = [full, tenth]
        growth[decoder] = full["sweep_seconds"] / tenth["sweep_seconds"]
        rows[f"{decoder}, k = {degree}, β = {beta}"] = full | {"growth": growth[decoder]}
        rows[f"{decoder}, a tenth"] = tenth
    formats = dict.fromkeys(["users", "wrong_bits", "sweeps", "seconds", "peak_memory_mb"], ",.0f")
    formats |= {"sweep_seconds": ".2f", "growth": ".1f"}
    return Measured(
        {"bounds_beside_highs": small, "sweeps": sweeps, "growth": growth},
        [
            _highs_table("bounds", {"10,000 users, k = 3, β = 0.34": small}),
            tabulate("Sweeps on Spark, with a tenth of users interested", "decoder", rows, formats),
        ],
    )


def _time_on_spark(run: Run, decoder: str, users: int) -> Figures:
    """`seconds` is the time of the decoding alone, and `sweep_seconds` that of the median sweep."""
    spark, seed, (degree, beta) = run.workspace.spark, run.settings.seed, DESIGNS[decoder]
    pushes, truth = run.workspace / "pushes", run.workspace / "truth"
    pushes.write_table(leakgauge.design(spark, users=users, degree=degree, beta=beta, seed=seed))
    is_interested = F.pmod(F.xxhash64(F.lit(seed), "id"), F.lit(10)) == 0
    bits = [F.col("id").alias("user"), is_interested.cast("int").alias("value")]
    truth.write_table(spark.range(users).select(*bits))
    options = {"decoder": decoder, "engine": "spark", "summary_only": True}
    stage = f"{decoder} on {users:,} users"
    with call(
        run, stage, leakgauge.recover, pushes=pushes.uri, truth=truth.uri, **options
    ) as found:
        (level,), cost = found.summary["levels"], cost_of(found.summary)
    return {
        "users": users,
        **{key: level[key] for key in ("wrong_bits", "converged", "sweeps")},
        "sweep_seconds": median(level["sweep_seconds"]),
        "seconds": cost["stages"]["decode the counts"],
        "peak_memory_mb": cost["peak_memory_mb"],
    }
