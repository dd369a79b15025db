"""`bounds` and `bayes` for a problem too large for one task, as join-and-aggregate sweeps.

In a sweep, each block of users adds up what the blocks of articles said of them, and sends the
totals back. Each block of articles then runs the same kernels as a single task would.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy.special import expit, logit

from leakgauge.counts.decoding.audiences import Spread, audience_rule, rate_sums, spread_gains
from leakgauge.counts.decoding.beliefs import (
    RATE_SWEEPS,
    UNDAMPED_SWEEPS,
    Factors,
    has_settled,
    is_nearly_solved,
)
from leakgauge.counts.decoding.bounds import ONE, UNRESOLVED, tighten
from leakgauge.counts.decoding.decoders import Course
from leakgauge.counts.defenses.defense import Defense, base_rate
from leakgauge.counts.defenses.mechanisms import CountEvidence
from leakgauge.counts.recover import blocks
from leakgauge.counts.recover.attacks import stack_result
from leakgauge.counts.recover.blocks import FIGURES, Arrays, named, send
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace

_FIGURE_NAMES = ("contradictions", "forced", "counted", "resolved", "ones", "errors", "change")


@dataclass(frozen=True)
class Layout:
    """Where `blocks.save_design` and `blocks.save_counts` put a problem, and its size."""

    design: Location
    counts: Location
    blocks: int
    users: int
    pushes: int
    articles_per_user: float  # of the user of a typical push

    def articles(self, case: int) -> list[DataFrame]:
        counts = named(self.counts, "counts").where(F.col("source") == case)
        return [named(self.design, "starts", "members", "cuts"), counts]


@dataclass(frozen=True)
class _Sweep:
    blocks: int
    users: int
    defense: Defense
    case: int
    tightens: bool = True
    rate: float | None = None  # beliefs are passed once the counts have given a rate
    weight: float = 1.0
    spread: Spread | None = None

    def evidence(self, arrays: Arrays) -> CountEvidence:
        counts, sizes = arrays["counts"][self.case].copy(), np.diff(arrays["starts"][0])
        return self.defense.read(counts, sizes, self.users)


@dataclass(frozen=True)
class _Run:
    """Sweeps that have ended."""

    state: Location
    course: Course
    seconds: list[float]
    figures: Record  # of the last one


def _add_up(sweep: _Sweep, home: int, arrays: Arrays) -> Iterator[pa.RecordBatch]:
    """A block of users: the sum of their messages, and the tightest of their bounds."""
    size = len(range(home, sweep.users, sweep.blocks))
    totals, states = np.zeros(size, np.float32), np.zeros(size, np.int8)
    slots = dict(sorted(arrays["slots"].items()))
    for source, users in slots.items():
        if source in arrays["sums"]:
            totals[users] += arrays["sums"][source]
        if source in arrays["bounds"]:
            states[users] = np.maximum(states[users], arrays["bounds"][source])
    for source, users in slots.items():
        yield send(source, "states", states[users], home)
        if sweep.rate is not None:
            yield send(source, "totals", totals[users], home)
    chances = np.full(size, 0.5) if sweep.rate is None else expit(logit(sweep.rate) + totals)
    chances = np.where(states == UNRESOLVED, chances, states == ONE)
    yield send(home, "latest", np.stack([chances, states], dtype=float), sweep.case)


def _answer(sweep: _Sweep, block: int, arrays: Arrays) -> Iterator[pa.RecordBatch]:
    """A block of articles. It also measures, and passes on, the block of users of its number."""
    figures: Record = dict.fromkeys(_FIGURE_NAMES, 0.0)
    chances, known = (latest := arrays["latest"][sweep.case]).reshape(2, -1)
    before = arrays["result"].get(sweep.case, latest)[: len(chances)]
    figures["resolved"], figures["ones"] = np.count_nonzero(known), chances.sum()
    figures["errors"] = np.minimum(chances, 1 - chances).sum()
    figures["change"] = np.abs(chances - before).sum()
    yield send(block, "result", latest, sweep.case)

    def joined(name: str) -> np.ndarray:
        return np.concatenate([arrays[name][home] for home in range(sweep.blocks)])

    def scattered(name: str, array: np.ndarray) -> Iterator[pa.RecordBatch]:
        for home, part in enumerate(np.split(array, arrays["cuts"][0][1:-1])):
            yield send(home, name, part, block)

    if arrays["starts"]:
        design, states = blocks.design_of(arrays), joined("states")
        evidence = sweep.evidence(arrays)
        figures["counted"] = evidence.mean.sum()
        if sweep.tightens:
            resolved = np.count_nonzero(states)
            figures["contradictions"] = tighten(design, evidence, states)
            figures["forced"] = np.count_nonzero(states) - resolved
        yield from scattered("bounds", states)
        if sweep.rate is not None:
            messages = arrays["messages"].get(0, np.zeros(len(design.members), np.float32)).copy()
            totals = joined("totals").astype(float)
            factors = Factors.of(design, evidence, sweep.spread)
            factors.sweep(sweep.rate, totals, messages, sweep.weight)
            yield send(block, "messages", messages)
            sums = np.bincount(design.members, messages, design.users)
            yield from scattered("sums", sums.astype(np.float32))
    yield send(block, FIGURES, np.array(list(figures.values()), float), block)


def _run(layout: Layout, sweep: _Sweep, state: Location | None, location: Location) -> Record:
    def earlier(*names: str) -> list[DataFrame]:
        return [named(state, *names)] if state else []

    for_users = [named(layout.design, "slots"), *earlier("sums", "bounds")]
    for_articles = [
        blocks.gather(for_users, layout.blocks, partial(_add_up, sweep)),
        *layout.articles(sweep.case),
        *earlier("messages", "result"),
    ]
    started = time.perf_counter()
    rows = blocks.gather(for_articles, layout.blocks, partial(_answer, sweep))
    figures = np.sum(list(blocks.save(rows, location).values()), axis=0)
    seconds = round(time.perf_counter() - started, 3)
    return {**dict(zip(_FIGURE_NAMES, figures.tolist(), strict=True)), "seconds": seconds}


def attack_on_spark(
    layout: Layout, case: int, defense: Defense, decoder: str, max_sweeps: int, workspace: Workspace
) -> tuple[DataFrame, Course, list[float]]:
    """The `result` rows of one case, as `attack_release` gives them; how its run went; and each
    sweep's seconds."""
    folder = workspace / f"sweeps-{case}"
    first = _Sweep(layout.blocks, layout.users, defense, case)
    run = _sweep_to_end(layout, first, decoder, max_sweeps, folder / "alike", workspace)
    rate, others = base_rate(run.figures["counted"], layout.pushes), []
    if decoder == "bayes" and not run.course.contradictions:
        surveyed = blocks.gather(
            layout.articles(case), layout.blocks, partial(_survey, first, rate)
        )
        gains = np.sum(list(blocks.save(surveyed, folder / "audiences").values()), axis=0)
        others = [named(folder / "audiences", "rates"), named(layout.design, "slots")]
        rare_users = layout.users * min(run.course.rate, 1 - run.course.rate)
        is_solved = run.course.converged and is_nearly_solved(run.figures["errors"], rare_users)
        if (spread := Spread.likeliest(gains, rate)) and not is_solved:
            others.append(named(run.state, "result").withColumn("name", F.lit("bayes-alike")))
            first = replace(first, spread=spread)
            run = _sweep_to_end(layout, first, decoder, max_sweeps, folder / "spread", workspace)
    tables = [named(run.state, "result"), *others]
    results = blocks.gather(tables, layout.blocks, partial(_stack, case, rate))
    return results, run.course, run.seconds


def _survey(sweep: _Sweep, rate: float, block: int, arrays: Arrays) -> Iterator[pa.RecordBatch]:
    """A block of articles: what it says of the audiences' spread, and of each user's audiences."""
    if arrays["starts"]:
        design, evidence = blocks.design_of(arrays), sweep.evidence(arrays)
        yield send(block, FIGURES, spread_gains(evidence, design.sizes, rate), block)
        sums = np.split(rate_sums(design, evidence), arrays["cuts"][0][1:-1], axis=1)
        for home, part in enumerate(sums):
            yield send(home, "rates", part.reshape(-1), block)


def _stack(case: int, rate: float, home: int, arrays: Arrays) -> Iterator[pa.RecordBatch]:
    """A block of users: the results of all attacks."""
    chances, states = arrays["result"][case].reshape(2, -1)
    others = {}
    if arrays["rates"]:
        sums = np.zeros((2, len(chances)))
        for source, part in sorted(arrays["rates"].items()):
            sums[:, arrays["slots"][source]] += part.reshape(2, -1)
        others["audience"] = audience_rule(sums, rate)
    if arrays["bayes-alike"]:
        others["bayes-alike"] = arrays["bayes-alike"][case][: len(chances)]
    yield send(home, "result", stack_result(chances, states, others), case)


def _sweep_to_end(
    layout: Layout,
    sweep: _Sweep,
    decoder: str,
    max_sweeps: int,
    folder: Location,
    workspace: Workspace,
) -> _Run:
    """Every sweep is saved, so that a run can resume."""
    # Blocks work at once, and each corrects the whole of an error that several of them see.
    weight = min(1.0, 1.4 / min(layout.blocks, layout.articles_per_user))
    seconds: list[float] = []
    state, has_ended = None, False
    while not has_ended and len(seconds) < max_sweeps:
        number = len(seconds) + 1
        marker, following = folder / f"sweep-{number}.json", folder / f"state-{number}"
        if (figures := marker.read_json()) is None:
            workspace.record(marker, figures := _run(layout, sweep, state, following))
        if state:
            state.delete()
        state = following
        seconds.append(figures["seconds"])
        workspace.progress.advance(f"sweep {number}, {figures['resolved']:,.0f} users certain")

        is_solved = figures["resolved"] == layout.users
        if sweep.rate is None and not is_solved:
            rate = base_rate(figures["counted"], layout.pushes)
        elif 2 < number <= RATE_SWEEPS or is_solved:
            rate = base_rate(figures["ones"], layout.users)
        rare_users = layout.users * min(rate, 1 - rate)
        is_settled = number > 2 and has_settled(
            figures["change"] / sweep.weight, figures["errors"], rare_users
        )
        has_ended = bool(figures["contradictions"]) or (
            not figures["forced"] and (decoder == "bounds" or is_solved or is_settled)
        )
        sweep = replace(
            sweep,
            tightens=bool(figures["forced"]),
            rate=rate if decoder == "bayes" else None,
            weight=weight if number < UNDAMPED_SWEEPS else weight / 2,
        )
    assert state is not None
    assert figures is not None
    contradictions = int(figures["contradictions"])
    converged = has_ended and not contradictions
    course = Course(rate, len(seconds), converged, contradictions, sweep.spread is not None)
    return _Run(state, course, seconds, figures)
