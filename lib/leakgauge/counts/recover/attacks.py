"""The attacks of `recover`, from published counts to guesses. None of them sees the truth.

A release in one block is decoded by one task. One in many blocks is decoded in iterations of two
steps. First each article block runs the same compiled code as a single task would, and tells the
user blocks what it found. Then each user block adds that up, and sends the totals back.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc
from scipy.special import expit, logit

from leakgauge.arrays import Floats, Reals
from leakgauge.counts.decoding.audiences import (
    RateSpread,
    audience_rate_sums,
    log_likelihood_gains,
    mean_audience_rates,
)
from leakgauge.counts.decoding.beliefs import MAX_LOG_ODDS, Factors, Schedule
from leakgauge.counts.decoding.certainty import ONE, UNRESOLVED, ZERO, States, tighten
from leakgauge.counts.decoding.decoders import decode
from leakgauge.counts.decoding.problem import Release, RunStatus, expected_errors
from leakgauge.counts.defenses import Defense, base_rate
from leakgauge.counts.mechanisms import CountEvidence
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
from leakgauge.counts.recover.releases import Releases
from leakgauge.counts.settings import RecoverSettings
from leakgauge.engines.engine import DRIVER, Engine, Pieces
from leakgauge.engines.hashing import hash_of
from leakgauge.engines.tables import by_hash, inner_join, scatter, summed, with_size
from leakgauge.errors import InputError
from leakgauge.sentences import counted

# Article blocks work at the same time, and each corrects the whole of an error that several of them
# see. So the step size is this number divided by how many blocks can reach one user, and at most 1.
COMBINED_STEP_SIZE = 1.4


@dataclass(frozen=True, eq=False)
class Guesses:
    """What the attacks on one release say about the counted users of one user block."""

    ids: NDArray[np.int32]  # ascending
    probabilities: Reals  # the decoder's, that a user added 1 to the counts
    states: States
    # The probabilities of the attacks that run beside `bayes`. `audience` gives each user the mean
    # count / size of their audiences. `bayes-alike` is `bayes` with one rate for all users, and is
    # kept if `bayes` goes on to use more.
    others: dict[str, Reals] = field(default_factory=dict)


def attack(
    engine: Engine,
    log: PushLog,
    releases: Releases,
    pairs: AudiencePairs | None,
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
    if contradictions := statuses[0].contradictions:
        raise InputError(
            "these counts cannot all be right: what they prove about the users contradicts "
            f"{counted(contradictions, 'count')}, which a single wrong count can cause. If the "
            "counts are not exact, say how they were made with --released-with (such as "
            "noise:0.5, or round:5 with halves going up), and use --decoder bayes."
        )
    if pairs:
        guesses = _compare_pairs(engine, log, releases, pairs, guesses, statuses)
    return guesses, statuses


def attack_release(
    decoder: str, release: Release, seed: int, max_iterations: int
) -> tuple[Guesses, RunStatus]:
    """The decoder and the simpler attacks beside it, on a release that fits one task.

    `bayes` first takes all users to be alike. If the counts show that the audiences differ, and
    that run has left something to find out, it runs again with that knowledge.
    """
    decoded, others = decode(decoder, release, seed, max_iterations), {}
    design, evidence, status = release.design, release.evidence, decoded.run_status
    if decoder == "bayes" and not status.contradictions:
        rate = release.rate
        others["audience"] = mean_audience_rates(audience_rate_sums(design, evidence), rate)
        spread = RateSpread.likeliest(log_likelihood_gains(evidence, design.sizes, rate), rate)
        if spread and not decoded.is_nearly_solved:
            others["bayes-alike"] = decoded.probabilities
            decoded = decode(decoder, release, seed, max_iterations, spread=spread)
            status = replace(decoded.run_status, audiences_differ=True)
    ids = np.arange(design.users, dtype=np.int32)
    return Guesses(ids, decoded.probabilities, decoded.states, others), status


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
    spread: RateSpread | None = None

    @property
    def user_keys(self) -> Pieces[int]:
        return Pieces(range(self.shape.blocks, 2 * self.shape.blocks), "key")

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
    decoded, status, errors = _iterate(engine, inputs, first, settings.max_sweeps)
    others: list[Pieces[Any]] = []
    if first.passes_beliefs and not status.contradictions:
        others.append(rate_sums := engine.send(partial(_measure_audiences, first), *inputs))
        spread = RateSpread.likeliest(np.sum(rate_sums.answers, axis=0), first.rate)
        if spread and not status.is_nearly_solved(errors, shape.users):
            others.append(decoded)
            second = replace(first, spread=spread)
            decoded, status, _ = _iterate(engine, inputs, second, settings.max_sweeps)
    guesses = engine.send(partial(_combine_attacks, first), first.user_keys, decoded, *others)
    engine.drop(decoded, *others)
    return guesses, status


def _iterate(
    engine: Engine, inputs: Sequence[Pieces[Any]], step: _Iteration, max_iterations: int
) -> tuple[Pieces[list[Guesses]], RunStatus, float]:
    """Start with this iteration, and go on until the decoder is done or has had --max-sweeps.

    Returns the guesses under the `user_keys`, how the run ended, and the errors that it expects.
    """
    shape, rate = step.shape, step.rate
    articles_per_user = float(shape.user_degrees.shares @ shape.user_degrees.degrees)
    full_step = min(1.0, COMBINED_STEP_SIZE / min(shape.blocks, articles_per_user))
    schedule = Schedule(shape.users, full_step)
    before: list[Pieces[Any]] = []  # the mail of the last user step, and of the last article step
    seconds = []
    for number in range(1, max_iterations + 1):
        step = replace(step, rate=rate, step_size=schedule.step_size(number))
        from_articles = engine.send(partial(_article_step, step), *inputs, *before)
        work = partial(_user_step, step)
        from_users = engine.send(work, step.user_keys, from_articles, *before[:1])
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
        audiences_differ=step.spread is not None,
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
        contradictions = tighten(design, evidence, states)
        newly_resolved = int(np.count_nonzero(states) - resolved_before)
        yield DRIVER, Counter(contradictions=contradictions, newly_resolved=newly_resolved)
    columns = [states]
    if step.passes_beliefs:
        totals = joined(from_users, 1).astype(float) if from_users else np.zeros(design.users)
        messages = kept[0].copy() if kept else np.zeros(len(design.members), np.float32)
        Factors.of(design, evidence, step.spread).renew(step.rate, totals, messages, step.step_size)
        yield key, messages
        columns.append(np.bincount(design.members, messages, design.users).astype(np.float32))
    yield from step.to_users(key, block, *columns)


def _user_step(
    step: _Iteration, key: int, parts: list[Part], kept: Sequence[Guesses] = ()
) -> Iterator[tuple[int, Any]]:
    """Keep the tightest of each user's bounds, add up the messages to them, and send both back."""
    span = step.shape.user_span(key - step.shape.blocks)
    is_counted = np.zeros(len(span), bool)
    for part in parts:
        is_counted[part.ids - span.start] = True
    columns: list[NDArray[Any]] = [gathered(parts, 0, span, np.maximum).astype(np.int8)]
    states, beliefs = columns[0][is_counted], 0.5
    if step.passes_beliefs:
        columns.append(gathered(parts, 1, span).astype(np.float32))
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


def _measure_audiences(
    step: _Iteration, key: int, block: ArticleBlock, counts: list[Part]
) -> Iterator[tuple[int, Any]]:
    """A block's part of the sums for `RateSpread`, and for the attack `audience`."""
    if len(block.articles):
        evidence = step.evidence(block, counts)
        yield DRIVER, log_likelihood_gains(evidence, block.design.sizes, step.rate)
        yield from step.to_users(key, block, *audience_rate_sums(block.design, evidence))


def _combine_attacks(
    step: _Iteration,
    key: int,
    decoded: list[Guesses],
    rate_sums: Sequence[Part] = (),
    alike: Sequence[Guesses] = (),
) -> Iterator[tuple[int, Guesses]]:
    block, (guesses,), others = key - step.shape.blocks, decoded, {}
    span = step.shape.user_span(block)
    if rate_sums:
        sums = np.stack([gathered(rate_sums, row, span) for row in (0, 1)])
        others["audience"] = mean_audience_rates(sums[:, guesses.ids - span.start], step.rate)
    if alike:
        others["bayes-alike"] = alike[0].probabilities
    yield block, replace(guesses, others=others)


# Differencing: where two audiences differ by one user, their counts differ by that user's bit.
# Belief propagation treats two such counts as independent, and misses this. An audience's hash is
# the XOR of its users' hashes, so taking one user out of it is one more XOR. Equal hashes meet
# under one key, so the pairs can be found at any size.


@dataclass(frozen=True)
class AudiencePairs:
    """For some users, two audiences that differ only by that user."""

    hashes: Pieces[NDArray[np.uint64]]  # of each article block's audiences
    # Two rows for each such `user`, placed by the audience's `hash`, and whether it `has_user`.
    wanted: Pieces[pa.Table]


_WANTED = pa.schema({"hash": pa.uint64(), "user": pa.int32(), "has_user": pa.bool_()})


def find_pairs(engine: Engine, log: PushLog) -> AudiencePairs | None:
    """One pair for each user who has any, or None if no two audiences differ by one user."""
    shape, blocks, keys = log.shape, log.shape.blocks, log.articles.numbers()

    def hash_audiences(block: ArticleBlock) -> NDArray[np.uint64]:
        return np.bitwise_xor.reduceat(hash_of(block.users)[block.members], block.starts[:-1])

    def offer(block: ArticleBlock, hashes: NDArray[np.uint64]) -> Iterator[tuple[int, pa.Table]]:
        """Mail the hash of each audience, and of each without each of its users."""
        yield from by_hash(pa.table({"hash": hashes}), blocks)
        sizes = np.diff(block.starts)
        may_pair = np.isin(sizes - 1, shape.article_degrees.degrees)
        users = block.users[block.members[np.repeat(may_pair, sizes)]]
        larger = np.repeat(hashes[may_pair], sizes[may_pair])
        yield from by_hash(pa.table({"hash": larger ^ hash_of(users), "user": users}), blocks)

    def match(mail: list[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
        audiences = [table["hash"].to_numpy() for table in mail if table.num_columns == 1]
        existing = pa.array(np.concatenate([np.zeros(0, np.uint64), *audiences]))
        if reduced := [table for table in mail if table.num_columns > 1]:
            rows = pa.concat_tables(reduced)
            rows = rows.filter(pc.is_in(rows["hash"], existing))
            yield from scatter(rows["user"].to_numpy() // shape.block_users, rows)

    def choose(mail: list[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
        groups = pa.concat_tables(mail).group_by("user", use_threads=False)
        chosen = groups.aggregate([("hash", "min")])
        users, smaller = chosen["user"].to_numpy(), chosen["hash_min"].to_numpy()
        for hashes, has_user in ((smaller ^ hash_of(users), True), (smaller, False)):
            rows = pa.table([hashes, users, np.full(len(users), has_user)], schema=_WANTED)
            yield from by_hash(rows, blocks)

    def gather(_: int, mail: list[pa.Table]) -> pa.Table:
        return pa.concat_tables([_WANTED.empty_table(), *mail])

    hashes = engine.map(hash_audiences, log.articles)
    offers = engine.send(offer, log.articles, hashes)
    matches = engine.send(match, offers)
    engine.drop(offers)
    if not matches.keys:
        return None
    return AudiencePairs(hashes, engine.map(gather, keys, engine.send(choose, matches)))


def _compare_pairs(
    engine: Engine,
    log: PushLog,
    releases: Releases,
    pairs: AudiencePairs,
    guesses: Pieces[list[Guesses]],
    statuses: Sequence[RunStatus],
) -> Pieces[list[Guesses]]:
    """Bring each paired user the counts of their two audiences, and `apply_differences`."""
    shape, blocks, defenses = log.shape, log.shape.blocks, releases.defenses

    def offer(key: int, hashes: Any, counts: list[Part]) -> Iterator[tuple[int, pa.Table]]:
        if len(hashes):
            for part, rows in by_hash(pa.table({"hash": hashes, "count": joined(counts)}), blocks):
                yield key - key % blocks + part, rows

    def answer(key: int, wanted: pa.Table, mail: list[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
        if len(wanted):
            sums = summed([with_size(rows) for rows in mail], ["hash"], "count", "size")
            found = inner_join(wanted, sums, ["hash"])
            for block, rows in scatter(found["user"].to_numpy() // shape.block_users, found):
                yield key - key % blocks + block, rows

    def apply(
        key: int, decoded: list[Guesses], mail: list[pa.Table]
    ) -> Iterator[tuple[int, Guesses]]:
        (guesses,), release = decoded, key // blocks
        if mail:
            rows = pa.concat_tables(mail).sort_by(
                [(by, "ascending") for by in ("has_user", "user")]
            )
            users, sums, repeats = (
                rows[name].to_numpy().reshape(2, -1) for name in ("user", "count", "size")
            )
            defense, rate = defenses[release], statuses[release].rate
            variances = _count_variances(sums / repeats, repeats, defense, rate, shape)
            at, difference = np.searchsorted(guesses.ids, users[0]), np.diff(sums / repeats, axis=0)
            guesses = apply_differences(guesses, at, difference[0], variances.sum(axis=0), rate)
        yield key, guesses

    offers = engine.send(offer, releases.keys, log.for_releases(pairs.hashes), releases.counts)
    answers = engine.send(answer, releases.keys, log.for_releases(pairs.wanted), offers)
    improved = engine.send(apply, releases.keys, guesses, answers)
    engine.drop(offers, answers, guesses)
    return improved


def _count_variances(
    means: Reals, repeats: NDArray[Any], defense: Defense, rate: float, shape: LogShape
) -> Reals:
    """The variance of the mean published count of an audience that so many articles have.

    Such articles repeat one count, which averages random noise away.
    """
    typical_count = rate * shape.pushes / shape.articles
    variance = defense.mechanism(shape.users).squared_errors(typical_count)[1]
    if defense.kind == "suppress":  # a count that is not hidden is exact
        return np.where((means == 0) | (means >= defense.level), 0.0, variance)
    return variance / (repeats if defense.draws_noise else np.ones(repeats.shape))


def apply_differences(
    guesses: Guesses, at: NDArray[np.intp], differences: Reals, variances: Reals, rate: float
) -> Guesses:
    """Replace the decoder's probability by the difference's, wherever that is the surer one.

    Each difference is the bit of the user `at` that position, plus noise that is taken as normal.
    """
    probabilities, states = guesses.probabilities.copy(), guesses.states.copy()
    log_ratios = (differences - 0.5) / np.maximum(variances, 1e-9)
    ratios = np.exp(log_ratios.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS))
    posterior = rate * ratios / (rate * ratios + 1 - rate)
    is_open, is_one = states[at] == UNRESOLVED, differences > 0.5
    is_surer = is_open & (np.abs(posterior - rate) > np.abs(probabilities[at] - rate))
    probabilities[at[is_surer]] = posterior[is_surer]
    is_certain = is_open & (variances == 0)
    probabilities[at[is_certain]] = is_one[is_certain]
    states[at[is_certain]] = np.where(is_one[is_certain], ONE, ZERO)
    return replace(guesses, probabilities=probabilities, states=states)
