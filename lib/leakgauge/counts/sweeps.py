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

from leakgauge.counts import blocks
from leakgauge.counts.beliefs import UNDAMPED_SWEEPS, Factors, has_settled
from leakgauge.counts.blocks import FIGURES, Arrays, named, send
from leakgauge.counts.bounds import ONE, UNRESOLVED, tighten
from leakgauge.counts.decoders import Course
from leakgauge.counts.defenses import Defense, base_rate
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


@dataclass(frozen=True)
class _Sweep:
    blocks: int
    users: int
    defense: Defense
    case: int
    tightens: bool = True
    rate: float | None = None  # beliefs are passed once the counts have given a rate
    weight: float = 1.0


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
        evidence = sweep.defense.read(
            arrays["counts"][sweep.case].copy(), design.sizes, sweep.users
        )
        figures["counted"] = evidence.mean.sum()
        if sweep.tightens:
            resolved = np.count_nonzero(states)
            figures["contradictions"] = tighten(design, evidence, states)
            figures["forced"] = np.count_nonzero(states) - resolved
        yield from scattered("bounds", states)
        if sweep.rate is not None:
            messages = arrays["messages"].get(0, np.zeros(len(design.members), np.float32)).copy()
            totals = joined("totals").astype(float)
            Factors.of(design, evidence).sweep(sweep.rate, totals, messages, sweep.weight)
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
        named(layout.design, "starts", "members", "cuts"),
        named(layout.counts, "counts").where(F.col("source") == sweep.case),
        *earlier("messages", "result"),
    ]
    started = time.perf_counter()
    rows = blocks.gather(for_articles, layout.blocks, partial(_answer, sweep))
    figures = np.sum(list(blocks.save(rows, location).values()), axis=0)
    seconds = round(time.perf_counter() - started, 3)
    return {**dict(zip(_FIGURE_NAMES, figures.tolist(), strict=True)), "seconds": seconds}


def decode_on_spark(
    layout: Layout, case: int, defense: Defense, decoder: str, max_sweeps: int, workspace: Workspace
) -> tuple[DataFrame, Course, list[float]]:
    """The `result` rows of one case, how its run went, and each sweep's seconds.

    Every sweep is saved, so that a run can resume.
    """
    folder = workspace / f"sweeps-{case}"
    sweep = _Sweep(layout.blocks, layout.users, defense, case)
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
        else:
            rate = base_rate(figures["ones"], layout.users) if number > 2 or is_solved else rate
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
    course = Course(rate, len(seconds), has_ended and not contradictions, contradictions)
    return named(state, "result"), course, seconds
