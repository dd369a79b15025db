"""The attacks of `recover`, from published counts to guesses. None of them sees the truth.

A release in one block is decoded by one task. One in many blocks is decoded in iterations of two
steps. First each article block runs the same compiled code as a single task would, and tells the
user blocks what it found. Then each user block adds that up, and sends the totals back.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from leakgauge.arrays import Floats, Reals
from leakgauge.counts.decoding.audiences import (
    OVERLAP_ROUNDS,
    audience_sums,
    mean_audience_rates,
    overlap_probabilities,
    score_moments,
    sum_audience_means,
)
from leakgauge.counts.decoding.beliefs import Factors, Schedule
from leakgauge.counts.decoding.certainty import ONE, UNRESOLVED, tighten
from leakgauge.counts.decoding.decoders import decode
from leakgauge.counts.decoding.problem import Design, Release, RunStatus, expected_errors
from leakgauge.counts.decoding.rates import AudienceRates, sampled_likelihoods
from leakgauge.counts.defenses import Defense, base_rate
from leakgauge.counts.mechanisms import CountEvidence
from leakgauge.counts.recover.differences import compare_counts
from leakgauge.counts.recover.guesses import Guesses
from leakgauge.counts.recover.log import (
    ArticleBlock,
    LogShape,
    Part,
    PushLog,
    gathered,
    joined,
    replies,
    split,
)
from leakgauge.counts.recover.relations import Relations
from leakgauge.counts.recover.releases import Releases
from leakgauge.counts.settings import RecoverSettings
from leakgauge.engines.engine import DRIVER, Engine, Pieces
from leakgauge.errors import InputError
from leakgauge.sentences import counted

# Article blocks work at the same time, and each corrects the whole of an error that several of them
# see. So the step size is this number divided by how many blocks can reach one user, and at most 1.
COMBINED_STEP_SIZE = 1.4


def attack(
    engine: Engine,
    log: PushLog,
    releases: Releases,
    relations: Relations | None,
    settings: RecoverSettings,
) -> tuple[Pieces[list[Guesses]], list[RunStatus]]:
    """One `Guesses` for each of the releases' keys, and how the run on each release ended."""
    options = settings.decoder, settings.seed, settings.max_sweeps
    if log.shape.blocks == 1:
        work = partial(_attack_in_one_task, *options, releases.defenses)
        guesses = engine.send(work, releases.keys, log.articles.shared(), releases.counts)
        statuses = list(guesses.answers)
    else:
        guesses, status = _attack_in_blocks(engine, log, releases, settings)
        statuses = [status]
    # Only given counts can contradict each other, and those are the only release.
    contradictions = statuses[0].contradictions
    if relations and not contradictions:
        rates = [status.rate for status in statuses]
        guesses, contradictions = compare_counts(
            engine, log, releases, relations, guesses, rates, settings.max_sweeps
        )
    if contradictions:
        raise InputError(
            "these counts cannot all be right: what they prove about the users contradicts "
            f"{counted(contradictions, 'count')}, which a single wrong count can cause. If the "
            "counts are not exact, say how they were made with --released-with (such as "
            "noise:0.5, or round:5 with halves going up), and use --decoder bayes."
        )
    return guesses, statuses


def attack_release(
    decoder: str, release: Release, seed: int, max_iterations: int
) -> tuple[Guesses, RunStatus]:
    """The decoder and the simpler attacks beside it, on a release that fits one task.

    `bayes` first takes all users to be alike. If that run has left something to find out, and the
    counts say more about the audiences' rates, it runs again with that knowledge.
    """
    decoded, others = decode(decoder, release, seed, max_iterations), {}
    design, evidence, status = release.design, release.evidence, decoded.run_status
    if decoder == "bayes" and not status.contradictions and not decoded.is_nearly_solved:
        rate, rates = status.rate, None
        if evidence.variance.any():  # exact counts are fully believed under any prior
            likelihoods = sampled_likelihoods(evidence, design.sizes, rate, design.articles)
            rates = AudienceRates.fit(likelihoods, rate, design.articles)
        if rates:
            others = {"bayes-alike": decoded.probabilities} if rates.differ else {}
            priors, rate = rates.priors(rates.excess_sums(design, evidence)), rates.mean
            decoded = decode(decoder, release, seed, max_iterations, priors=priors, rate=rate)
            mean = base_rate(decoded.probabilities.sum(), design.users)
            status = replace(decoded.run_status, rate=mean, audiences_differ=rates.differ)
        others |= _average_audiences(design, evidence, rate)
    ids = np.arange(design.users, dtype=np.int32)
    return Guesses(ids, decoded.probabilities, decoded.states, others), status


def _average_audiences(design: Design, evidence: CountEvidence, rate: float) -> dict[str, Reals]:
    """The attack `audience`, and the `overlap` attacks."""
    sums = audience_sums(design, evidence, rate)
    attacks, scores = {"audience": mean_audience_rates(sums, rate)}, sums[0]
    for rounds in range(1, max(OVERLAP_ROUNDS) + 1):
        scores = scores if rounds == 1 else sum_audience_means(design, scores)
        scores = scores / np.maximum(sums[2], 1)
        if name := OVERLAP_ROUNDS.get(rounds):
            attacks[name] = overlap_probabilities(scores, score_moments(scores), rate)
    return attacks


def _attack_in_one_task(
    decoder: str,
    seed: int,
    max_iterations: int,
    defenses: Sequence[Defense],
    key: int,
    block: ArticleBlock,
    counts: list[Part],
) -> Iterator[tuple[int, Any]]:
    release = Release(block.design, joined(counts), defenses[key])
    guesses, status = attack_release(decoder, release, seed, max_iterations)
    yield key, replace(guesses, ids=block.users)
    yield DRIVER, status


# One release in many blocks. With B blocks, user block b works under the key B + b here, so that an
# article block and a user block can each keep mail for themselves that the other never gets.


@dataclass(frozen=True)
class _Iteration:
    """What the tasks of one iteration need to know."""

    shape: LogShape
    defense: Defense
    passes_beliefs: bool  # for `bayes`; `bounds` passes only states
    rate: float = 0.5
    runs_bounds: bool = True  # until an iteration resolves nobody
    step_size: float = 1.0
    is_rate_known: bool = False

    @property
    def user_keys(self) -> Pieces[int]:
        return Pieces(range(self.shape.blocks, 2 * self.shape.blocks), "key")

    def span(self, user_key: int) -> range:
        return self.shape.user_span(user_key - self.shape.blocks)

    def evidence(self, block: ArticleBlock, counts: list[Part]) -> CountEvidence:
        return self.defense.read(joined(counts), np.diff(block.starts), self.shape.users)

    def to_users(
        self, key: int, block: ArticleBlock, *columns: NDArray[Any]
    ) -> Iterator[tuple[int, Part]]:
        for user_block, part in split(key, block.users, self.shape.block_users, *columns):
            yield self.shape.blocks + user_block, part


def _attack_in_blocks(
    engine: Engine, log: PushLog, release: Releases, settings: RecoverSettings
) -> tuple[Pieces[list[Guesses]], RunStatus]:
    """The same attacks as in `attack_release`."""
    shape, (defense,) = log.shape, release.defenses
    inputs = release.keys, log.articles, release.counts
    start = _Iteration(shape, defense, passes_beliefs=settings.decoder == "bayes")

    def count_ones(_: int, block: ArticleBlock, counts: list[Part]) -> float:
        return float(start.evidence(block, counts).mean.sum()) if len(block.articles) else 0.0

    first = replace(start, rate=base_rate(sum(engine.ask(count_ones, *inputs)), shape.pushes))
    alike = engine.map(lambda _: np.zeros(1), first.user_keys)
    decoded, status, errors = _iterate(engine, inputs, first, settings.max_sweeps, alike)
    others: list[Pieces[Any]] = []  # mail of the other attacks' names and probabilities
    is_settled = status.contradictions or status.is_nearly_solved(errors, shape.users)
    if first.passes_beliefs and not is_settled:
        step = replace(first, rate=status.rate)
        if rates := _fit_rates(engine, inputs, step):
            step = replace(first, rate=rates.mean, is_rate_known=True)
            if rates.differ:
                others.append(engine.send(_as_alike, step.user_keys, decoded))
            engine.drop(decoded)
            priors = _find_priors(engine, inputs, step, rates)
            decoded, status, _ = _iterate(engine, inputs, step, settings.max_sweeps, priors)
            status = replace(status, audiences_differ=rates.differ)
            engine.drop(priors)
        others += _average_audiences_in_blocks(engine, inputs, step)

    def combine(key: int, own: list[Guesses], *mail: list[Any]) -> Iterator[tuple[int, Guesses]]:
        named = dict(attack for attacks in mail for attack in attacks)
        yield key - shape.blocks, replace(own[0], others=named)

    guesses = engine.send(combine, first.user_keys, decoded, *others)
    engine.drop(alike, decoded, *others)
    return guesses, status


def _fit_rates(
    engine: Engine, inputs: Sequence[Pieces[Any]], step: _Iteration
) -> AudienceRates | None:
    def sample(_: int, block: ArticleBlock, counts: list[Part]) -> Iterator[tuple[int, Any]]:
        if len(block.articles):
            evidence, sizes = step.evidence(block, counts), block.design.sizes
            rows = sampled_likelihoods(evidence, sizes, step.rate, step.shape.articles)
            yield DRIVER, (rows, evidence.variance.any())

    rows, is_inexact = zip(*engine.send(sample, *inputs).answers, strict=True)
    if not any(is_inexact):
        return None
    return AudienceRates.fit(np.concatenate(rows), step.rate, step.shape.articles)


def _as_alike(key: int, decoded: list[Guesses]) -> Iterator[tuple[int, tuple[str, Reals]]]:
    yield key, ("bayes-alike", decoded[0].probabilities)


def _find_priors(
    engine: Engine, inputs: Sequence[Pieces[Any]], step: _Iteration, rates: AudienceRates
) -> Pieces[Reals]:
    def add_up(key: int, block: ArticleBlock, counts: list[Part]) -> Iterator[tuple[int, Part]]:
        if len(block.articles):
            sums = rates.excess_sums(block.design, step.evidence(block, counts))
            yield from step.to_users(key, block, *sums)

    def priors(key: int, parts: list[Part]) -> Reals:
        return rates.priors(np.stack([gathered(parts, row, step.span(key)) for row in (0, 1)]))

    sums = engine.send(add_up, *inputs)
    found = engine.map(priors, step.user_keys, sums)
    engine.drop(sums)
    return found


def _iterate(
    engine: Engine,
    inputs: Sequence[Pieces[Any]],
    step: _Iteration,
    max_iterations: int,
    priors: Pieces[Reals],
) -> tuple[Pieces[list[Guesses]], RunStatus, float]:
    """Start with this iteration, and go on until the decoder is done or has had --max-sweeps.

    `priors` are the log-odds that each user block's users add. Returns the guesses under the
    `user_keys`, how the run ended, and the errors that it expects.
    """
    shape, rate = step.shape, step.rate
    articles_per_user = float(shape.user_degrees.shares @ shape.user_degrees.degrees)
    full_step = min(1.0, COMBINED_STEP_SIZE / min(shape.blocks, articles_per_user))
    schedule = Schedule(shape.users, full_step)
    before: list[Pieces[Any]] = []  # the mail of the last user step, and of the last article step
    seconds = []
    for number in range(1, max_iterations + 1):
        step = replace(
            step,
            rate=step.rate if step.is_rate_known else rate,
            step_size=schedule.step_size(number),
        )
        from_articles = engine.send(partial(_article_step, step), *inputs, *before)
        work = partial(_user_step, step)
        from_users = engine.send(work, step.user_keys, from_articles, priors, *before[:1])
        engine.drop(*before)
        before = [from_users, from_articles]
        seconds.append(from_articles.seconds + from_users.seconds)
        totals: Counter[str] = sum((*from_articles.answers, *from_users.answers), Counter())
        certain = counted(totals["resolved"], "user")
        engine.show_progress(f"sweep {number}, with {certain} known for certain")

        all_resolved = totals["resolved"] == shape.users
        if all_resolved or (step.passes_beliefs and schedule.updates_rate(number)):
            rate = base_rate(totals["expected_ones"], shape.users)
        beliefs_are_done = (
            not step.passes_beliefs
            or all_resolved
            or schedule.has_converged(number, totals["change"], totals["expected_errors"], rate)
        )
        is_done = beliefs_are_done and not totals["newly_resolved"]
        if is_done or totals["contradictions"]:
            break
        step = replace(step, runs_bounds=bool(totals["newly_resolved"]))
    engine.drop(from_articles)
    status = RunStatus(
        rate,
        iterations=len(seconds),
        converged=is_done and not totals["contradictions"],
        contradictions=totals["contradictions"],
        seconds=tuple(seconds),
    )
    return from_users, status, totals["expected_errors"]


def _article_step(
    step: _Iteration,
    key: int,
    block: ArticleBlock,
    counts: list[Part],
    from_users: Sequence[Part] = (),
    kept: Sequence[Floats] = (),
) -> Iterator[tuple[int, Any]]:
    """Renew a block's bounds and messages, and send each user's state and sum of messages."""
    if not len(block.articles):
        return
    design, evidence = block.design, step.evidence(block, counts)
    states = joined(from_users) if from_users else np.zeros(design.users, np.int8)
    if step.runs_bounds:
        resolved_before = np.count_nonzero(states)
        contradictions = tighten(design, evidence.low, evidence.high, states)
        newly_resolved = int(np.count_nonzero(states) - resolved_before)
        yield DRIVER, Counter(contradictions=contradictions, newly_resolved=newly_resolved)
    columns = [states]
    if step.passes_beliefs:
        totals = joined(from_users, 1).astype(float) if from_users else np.zeros(design.users)
        old = kept[0] if kept else np.zeros(len(design.members), np.float32)
        messages = old.copy()
        Factors.of(design, evidence).renew(step.rate, totals, messages, 1.0)
        # The step is shortened only now. Articles that overlap would make up for it within a block.
        messages = old + np.float32(step.step_size) * (messages - old)
        yield key, messages
        columns.append(np.bincount(design.members, messages, design.users).astype(np.float32))
    yield from step.to_users(key, block, *columns)


def _user_step(
    step: _Iteration, key: int, parts: list[Part], priors: Reals, kept: Sequence[Guesses] = ()
) -> Iterator[tuple[int, Any]]:
    """Keep the tightest of each user's bounds, add up the messages to them, and send both back."""
    span = step.span(key)
    is_counted = np.zeros(len(span), bool)
    for part in parts:
        is_counted[part.ids - span.start] = True
    columns: list[NDArray[Any]] = [gathered(parts, 0, span, np.maximum).astype(np.int8)]
    states, beliefs = columns[0][is_counted], 0.5
    if step.passes_beliefs:
        columns.append((priors + gathered(parts, 1, span)).astype(np.float32))
        beliefs = expit(logit(step.rate) + columns[1][is_counted].astype(float))
    yield from replies(key, parts, span, *columns)

    probabilities = np.where(states == UNRESOLVED, beliefs, states == ONE)
    ids = (span.start + np.flatnonzero(is_counted)).astype(np.int32)
    yield key, Guesses(ids, probabilities, states)
    totals = {
        "resolved": int(np.count_nonzero(states)),
        "expected_ones": float(probabilities.sum()),
        "expected_errors": expected_errors(probabilities),
        # The first iteration must not look converged.
        "change": float(np.abs(probabilities - kept[0].probabilities).sum()) if kept else np.inf,
    }
    yield DRIVER, Counter(totals)


def _average_audiences_in_blocks(
    engine: Engine, inputs: Sequence[Pieces[Any]], step: _Iteration
) -> Iterator[Pieces[list[tuple[str, Reals]]]]:
    """As `_average_audiences`. Each attack's name and probabilities go to the `user_keys`."""

    def start(key: int, block: ArticleBlock, counts: list[Part]) -> Iterator[tuple[int, Part]]:
        if len(block.articles):
            sums = audience_sums(block.design, step.evidence(block, counts), step.rate)
            yield from step.to_users(key, block, *sums)

    def audience(key: int, started: list[Part]) -> Iterator[tuple[int, Any]]:
        sums = np.stack([gathered(started, row, step.span(key)) for row in range(3)])
        yield key, ("audience", mean_audience_rates(sums[:, sums[2] > 0], step.rate))

    def over_users(key: int, block: ArticleBlock, scores: list[Part]) -> Iterator[tuple[int, Part]]:
        if scores:
            yield from step.to_users(key, block, sum_audience_means(block.design, joined(scores)))

    def over_articles(key: int, started: list[Part], sums: list[Part]) -> Iterator[tuple[int, Any]]:
        span = step.span(key)
        degrees = gathered(started, 2, span)
        scores = gathered(sums, 0, span) / np.maximum(degrees, 1)
        yield from replies(key, sums, span, scores)
        yield key, scores[degrees > 0]
        yield DRIVER, score_moments(scores[degrees > 0])

    def overlap(
        name: str, moments: Reals, key: int, kept: list[Reals]
    ) -> Iterator[tuple[int, Any]]:
        yield key, (name, overlap_probabilities(kept[0], moments, step.rate))

    started = engine.send(start, *inputs)
    yield engine.send(audience, step.user_keys, started)
    scores = engine.send(over_articles, step.user_keys, started, started)
    for rounds in range(2, max(OVERLAP_ROUNDS) + 1):
        sums = engine.send(over_users, *inputs[:2], scores)
        engine.drop(scores)
        scores = engine.send(over_articles, step.user_keys, started, sums)
        engine.drop(sums)
        if name := OVERLAP_ROUNDS.get(rounds):
            work = partial(overlap, name, np.sum(scores.answers, axis=0))
            yield engine.send(work, step.user_keys, scores)
    engine.drop(started, scores)
