"""`bounds` and `bayes` for a release that is too large for one task, as sweeps on Spark.

A sweep has two steps, with a shuffle before each. First each user block adds up what the article
blocks last said about its users, and sends the totals back. Then each article block runs the same
compiled code as a single task would. `blocks.py` explains the blocks. These arrays are passed:

- `message_sums` and `bounds`, from article blocks to user blocks: for each user, the sum of that
  block's messages, and what that block has proved.
- `totals` and `states`, from user blocks to article blocks: the same, over all article blocks.
- `messages`, from an article block to itself in the next sweep.
- `new_result` and then `result`: a user block's probabilities and states.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy.special import expit, logit

from leakgauge.counts.decoding.audiences import (
    RateSpread,
    audience_rate_sums,
    log_likelihood_gains,
    mean_audience_rates,
)
from leakgauge.counts.decoding.beliefs import Factors
from leakgauge.counts.decoding.bounds import ONE, UNRESOLVED, tighten
from leakgauge.counts.decoding.iteration import RunStatus, Schedule, expected_errors
from leakgauge.counts.defenses import Defense, base_rate
from leakgauge.counts.mechanisms import CountEvidence
from leakgauge.counts.recover import blocks
from leakgauge.counts.recover.blocks import FOR_DRIVER, BlockedInput, Inbox, read_arrays, send
from leakgauge.counts.recover.one_task import stack_result
from leakgauge.counts.settings import RecoverSettings
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.sentences import counted

# Article blocks work at the same time, and each corrects the whole of an error that several of them
# see. So the step size is this number divided by how many blocks can reach one user, and at most 1.
COMBINED_STEP_SIZE = 1.4
# The first sweep only adds up the counts, which gives a rate. The second passes the first messages,
# and the users' probabilities show those in the third.
WARM_UP_SWEEPS = 2


@dataclass(frozen=True)
class _SweepSettings:
    """What the tasks of one sweep need to know."""

    blocks: int
    users: int
    defense: Defense
    release: int
    runs_bounds: bool = True  # until a sweep resolves nobody
    rate: float | None = None  # beliefs are passed only in a sweep that has a rate
    step_size: float = 1.0
    spread: RateSpread | None = None

    def evidence(self, inbox: Inbox) -> CountEvidence:
        """What an article block's counts say."""
        counts, sizes = inbox["counts"][self.release].copy(), np.diff(inbox["starts"][0])
        return self.defense.read(counts, sizes, self.users)


@dataclass
class _SweepTotals:
    """What each block tells the driver about a sweep, and also the sum of that over all blocks."""

    # Of the users, as the sweep found them.
    resolved: float = 0.0
    expected_ones: float = 0.0
    expected_errors: float = 0.0
    change: float = 0.0  # in their probabilities, since the sweep before
    # Of the articles.
    counted_ones: float = 0.0  # the sum of their counts
    newly_resolved: float = 0.0  # users
    contradictions: float = 0.0


@dataclass(frozen=True)
class _FinishedRun:
    state: Location  # the arrays that its last sweep left
    status: RunStatus
    sweep_seconds: list[float]
    last_totals: _SweepTotals


def attack_in_sweeps(
    blocked: BlockedInput,
    release: int,
    defense: Defense,
    settings: RecoverSettings,
    workspace: Workspace,
) -> tuple[DataFrame, RunStatus, list[float]]:
    """Run the same attacks as `one_task.attack_release`.

    Returns each user block's `result`, how the decoder's run ended, and each sweep's seconds.
    """
    folder = workspace / f"sweeps-{release}"
    first = _SweepSettings(blocked.blocks, blocked.users, defense, release)
    run = _sweep_until_done(blocked, first, settings, folder / "alike", workspace)
    rate = base_rate(run.last_totals.counted_ones, blocked.pushes)
    other_attacks = []
    if settings.decoder == "bayes" and not run.status.contradictions:
        measure = partial(_measure_audiences, first, rate)
        measured = blocks.deliver(blocked.for_article_blocks(release), blocked.blocks, measure)
        gains = np.sum(list(blocks.save(measured, folder / "audiences").values()), axis=0)
        other_attacks = [
            read_arrays(folder / "audiences", "rate_sums"),
            read_arrays(blocked.design, "slots"),
        ]
        spread = RateSpread.likeliest(gains, rate)
        errors = run.last_totals.expected_errors
        if spread and not run.status.is_nearly_solved(errors, blocked.users):
            alike = read_arrays(run.state, "result").withColumn("name", F.lit("bayes-alike"))
            other_attacks.append(alike)
            first = replace(first, spread=spread)
            run = _sweep_until_done(blocked, first, settings, folder / "spread", workspace)
    tables = [read_arrays(run.state, "result"), *other_attacks]
    results = blocks.deliver(tables, blocked.blocks, partial(_combine_attacks, release, rate))
    return results, run.status, run.sweep_seconds


def _sweep_until_done(
    blocked: BlockedInput,
    sweep: _SweepSettings,
    settings: RecoverSettings,
    folder: Location,
    workspace: Workspace,
) -> _FinishedRun:
    """Start with this sweep, and go on until the decoder is done or has had --max-sweeps.

    Every sweep is saved, so that a stopped run can resume.
    """
    full_step = min(1.0, COMBINED_STEP_SIZE / min(blocked.blocks, blocked.articles_per_user))
    schedule = Schedule(blocked.users, full_step, WARM_UP_SWEEPS)
    passes_beliefs = settings.decoder == "bayes"
    seconds: list[float] = []
    state: Location | None = None
    for number in range(1, settings.max_sweeps + 1):
        marker, new_state = folder / f"sweep-{number}.json", folder / f"state-{number}"
        if (record := marker.read_json()) is None:
            record = _run_sweep(blocked, sweep, state, new_state)
            workspace.record(marker, record)
        if state:
            state.delete()
        state, totals = new_state, _SweepTotals(**record["totals"])
        seconds.append(record["seconds"])
        certain = counted(round(totals.resolved), "user")
        workspace.progress.advance(f"sweep {number}, with {certain} known for certain")

        all_resolved = totals.resolved == blocked.users
        if sweep.rate is None and not all_resolved:
            rate = base_rate(totals.counted_ones, blocked.pushes)
        elif all_resolved or schedule.updates_rate(number):
            rate = base_rate(totals.expected_ones, blocked.users)
        beliefs_are_done = (
            not passes_beliefs
            or all_resolved
            or schedule.has_converged(number, totals.change, totals.expected_errors, rate)
        )
        is_done = beliefs_are_done and not totals.newly_resolved
        if is_done or totals.contradictions:
            break
        sweep = replace(
            sweep,
            runs_bounds=bool(totals.newly_resolved),
            rate=rate if passes_beliefs else None,
            step_size=schedule.step_size(number + 1),
        )
    assert state is not None
    status = RunStatus(
        rate,
        sweeps=len(seconds),
        converged=is_done and not totals.contradictions,
        contradictions=int(totals.contradictions),
        audiences_differ=sweep.spread is not None,
    )
    return _FinishedRun(state, status, seconds, totals)


def _run_sweep(
    blocked: BlockedInput, sweep: _SweepSettings, state: Location | None, new_state: Location
) -> Record:
    """Run one sweep. It reads the `state` that the last one left, if any, and writes the next."""

    def from_state(*names: str) -> list[DataFrame]:
        return [read_arrays(state, *names)] if state else []

    for_users = [read_arrays(blocked.design, "slots"), *from_state("message_sums", "bounds")]
    for_articles = [
        blocks.deliver(for_users, blocked.blocks, partial(_user_step, sweep)),
        *blocked.for_article_blocks(sweep.release),
        *from_state("messages", "result"),
    ]
    started = time.perf_counter()
    rows = blocks.deliver(for_articles, blocked.blocks, partial(_article_step, sweep))
    totals = _SweepTotals(*np.sum(list(blocks.save(rows, new_state).values()), axis=0).tolist())
    return {"totals": asdict(totals), "seconds": round(time.perf_counter() - started, 3)}


def _user_step(sweep: _SweepSettings, block: int, inbox: Inbox) -> Iterator[pa.RecordBatch]:
    """For a user block: add up the messages to each user, and keep the tightest of their bounds."""
    size = len(range(block, sweep.users, sweep.blocks))
    totals, states = np.zeros(size, np.float32), np.zeros(size, np.int8)
    slots_by_source = sorted(inbox["slots"].items())  # a fixed order, so that sums round alike
    for source, slots in slots_by_source:
        if source in inbox["message_sums"]:
            totals[slots] += inbox["message_sums"][source]
        if source in inbox["bounds"]:
            states[slots] = np.maximum(states[slots], inbox["bounds"][source])
    for source, slots in slots_by_source:
        yield send(source, "states", states[slots], block)
        if sweep.rate is not None:
            yield send(source, "totals", totals[slots], block)
    beliefs = np.full(size, 0.5) if sweep.rate is None else expit(logit(sweep.rate) + totals)
    probabilities = np.where(states == UNRESOLVED, beliefs, states == ONE)
    yield send(block, "new_result", np.stack([probabilities, states], dtype=float), sweep.release)


def _article_step(sweep: _SweepSettings, block: int, inbox: Inbox) -> Iterator[pa.RecordBatch]:
    """For an article block: renew its bounds and messages.

    Only what this step sends is saved. So it also measures the new result of the user block with
    the same number, and passes that on.
    """
    new_result = inbox["new_result"][sweep.release]
    probabilities, user_states = new_result.reshape(2, -1)
    before = inbox["result"].get(sweep.release, new_result)[: len(probabilities)]
    report = _SweepTotals(
        resolved=int(np.count_nonzero(user_states)),
        expected_ones=probabilities.sum(),
        expected_errors=expected_errors(probabilities),
        change=np.abs(probabilities - before).sum(),
    )
    yield send(block, "result", new_result, sweep.release)

    def from_user_blocks(name: str) -> np.ndarray:
        return np.concatenate([inbox[name][source] for source in range(sweep.blocks)])

    if inbox["starts"]:  # with fewer articles than blocks, a block may have none
        design, evidence = blocks.design_of(inbox), sweep.evidence(inbox)
        states = from_user_blocks("states")
        report.counted_ones = evidence.mean.sum()
        if sweep.runs_bounds:
            resolved_before = np.count_nonzero(states)
            report.contradictions = tighten(design, evidence, states)
            report.newly_resolved = int(np.count_nonzero(states) - resolved_before)
        yield from blocks.send_to_user_blocks(block, inbox, "bounds", states)
        if sweep.rate is not None:
            messages = inbox["messages"].get(0, np.zeros(len(design.members), np.float32)).copy()
            totals = from_user_blocks("totals").astype(float)
            factors = Factors.of(design, evidence, sweep.spread)
            factors.sweep(sweep.rate, totals, messages, sweep.step_size)
            yield send(block, "messages", messages)
            sums = np.bincount(design.members, messages, design.users).astype(np.float32)
            yield from blocks.send_to_user_blocks(block, inbox, "message_sums", sums)
    yield send(block, FOR_DRIVER, np.array(astuple(report), float), block)


def _measure_audiences(
    sweep: _SweepSettings, rate: float, block: int, inbox: Inbox
) -> Iterator[pa.RecordBatch]:
    """For an article block: its part of the sums for `RateSpread` and for the attack `audience`."""
    if inbox["starts"]:
        design, evidence = blocks.design_of(inbox), sweep.evidence(inbox)
        yield send(block, FOR_DRIVER, log_likelihood_gains(evidence, design.sizes, rate), block)
        sums = audience_rate_sums(design, evidence)
        yield from blocks.send_to_user_blocks(block, inbox, "rate_sums", sums)


def _combine_attacks(
    release: int, rate: float, block: int, inbox: Inbox
) -> Iterator[pa.RecordBatch]:
    """For a user block: put the results of all attacks into one array of `RESULT_ROWS`."""
    probabilities, states = inbox["result"][release].reshape(2, -1)
    other_attacks = {}
    if inbox["rate_sums"]:
        sums = np.zeros((2, len(probabilities)))
        for source, part in sorted(inbox["rate_sums"].items()):
            sums[:, inbox["slots"][source]] += part.reshape(2, -1)
        other_attacks["audience"] = mean_audience_rates(sums, rate)
    if inbox["bayes-alike"]:
        other_attacks["bayes-alike"] = inbox["bayes-alike"][release][: len(probabilities)]
    yield send(block, "result", stack_result(probabilities, states, other_attacks), release)
