"""What the counts of related audiences say when one is subtracted from another.

Belief propagation treats two such counts as independent, and misses this. Each block compares the
counts of its `RelationBlock`, and tells the user blocks what it found. One block's proof can start
another's, so the two steps repeat until every block knows all that is certain about its users.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import expit, logit

from leakgauge.arrays import Integers, Reals
from leakgauge.counts.decoding.certainty import (
    ONE,
    UNRESOLVED,
    States,
    prove_rest,
    tighten,
    tighten_differences,
)
from leakgauge.counts.defenses import Defense
from leakgauge.counts.mechanisms import CountEvidence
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
from leakgauge.counts.recover.relations import Hashes, RelationBlock, Relations
from leakgauge.counts.recover.releases import Releases
from leakgauge.engines.engine import DRIVER, Engine, Pieces
from leakgauge.engines.tables import by_hash, inner_join, scatter

LEAST_VARIANCE = 0.01  # of a difference, so that an exact one has a finite weight
# How the `CountEvidence` of articles with the same audience is pooled.
_POOLING = {"low": "max", "high": "min", "mean": "mean", "variance": "mean"}

# Some users, and a function that resolves their states in place and counts the contradictions.
_Proof = tuple[Integers, Callable[[States], int]]


def compare_counts(
    engine: Engine,
    log: PushLog,
    releases: Releases,
    relations: Relations,
    decoded: Pieces[list[Guesses]],
    rates: Sequence[float],
    max_rounds: int,
) -> tuple[Pieces[list[Guesses]], int]:
    """The decoder's guesses with what the differences add, and how many counts are contradicted."""
    steps = _Steps(log.shape, releases.defenses, np.clip(rates, 1e-9, 1 - 1e-9))
    keys = releases.keys
    articles = log.for_releases(log.articles), releases.counts
    offers = engine.send(steps.offer, keys, *articles, log.for_releases(relations.hashes))
    counts = engine.send(steps.answer, keys, log.for_releases(relations.wanted), offers)
    inputs = keys, *articles, log.for_releases(relations.blocks), counts
    states: list[Pieces[Any]] = []
    for number in range(1, max_rounds + 1):
        found = engine.send(steps.compare, *inputs, *states)
        engine.drop(*states)
        states = [engine.send(steps.share, keys, decoded, found)]
        totals: Counter[str] = sum((*found.answers, *states[0].answers), Counter())
        if totals["contradictions"] or not totals["news"] or number == max_rounds:
            break
        engine.drop(found)
    guesses = engine.send(steps.conclude, keys, decoded, found)
    engine.drop(offers, counts, found, *states, decoded)
    return guesses, totals["contradictions"]


@dataclass(frozen=True)
class _Steps:
    """The work on the keys of `Releases`."""

    shape: LogShape
    defenses: Sequence[Defense]  # of each release
    rates: Reals

    def _evidence(self, key: int, block: ArticleBlock, counts: list[Part]) -> CountEvidence:
        defense = self.defenses[key // self.shape.blocks]
        return defense.read(joined(counts), block.design.sizes, self.shape.users)

    def _in_release(self, key: int, mail: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
        """Turn mail to blocks into mail to their keys in the same release as this key."""
        return ((key - key % self.shape.blocks + block, piece) for block, piece in mail)

    def offer(
        self, key: int, block: ArticleBlock, counts: list[Part], hashes: Hashes
    ) -> Iterator[tuple[int, pa.Table]]:
        if len(hashes):
            evidence = self._evidence(key, block, counts)
            columns = {name: getattr(evidence, name) for name in _POOLING}
            rows = pa.table({"hash": hashes, "article": block.articles, **columns})
            yield from self._in_release(key, by_hash(rows, self.shape.blocks))

    def answer(
        self, key: int, wanted: pa.Table, offers: list[pa.Table]
    ) -> Iterator[tuple[int, pa.Table]]:
        """Pool the counts of each wanted audience. Repeats average out noise that is drawn anew."""
        if len(wanted):
            rows = pa.concat_tables(offers).sort_by("article")  # so that sums always round alike
            ways = [*_POOLING.items(), ("article", "count")]
            pooled = rows.group_by("hash", use_threads=False).aggregate(ways)
            columns = {name: pooled[f"{name}_{way}"].to_numpy() for name, way in _POOLING.items()}
            if self.defenses[key // self.shape.blocks].draws_noise:
                columns["variance"] = columns["variance"] / pooled["article_count"].to_numpy()
            found = inner_join(wanted, pa.table({"hash": pooled["hash"], **columns}), ["hash"])
            yield from self._in_release(key, scatter(found["block"].to_numpy(), found))

    def compare(
        self,
        key: int,
        block: ArticleBlock,
        counts: list[Part],
        related: RelationBlock,
        pooled: list[pa.Table],
        shared: Sequence[Part] = (),
    ) -> Iterator[tuple[int, Any]]:
        """Send the users' states, and their `weigh_differences`."""
        if not len(related.users):
            return
        states = joined(shared) if shared else np.zeros(len(related.users), np.int8)
        rate = self.rates[key // self.shape.blocks]
        sums: Reals = np.zeros((2, len(states)))
        proofs: list[_Proof] = []
        if len(block.articles):
            own = self._evidence(key, block, counts)
            proofs.append((block.users, partial(tighten, block.design, own.low, own.high)))
        if pooled:
            pool = pa.concat_tables(pooled).sort_by("hash")
            larger, smaller = (_look_up(pool, hashes) for hashes in related.pairs)
            gaps, noise = larger.mean - smaller.mean, larger.variance + smaller.variance
            sums = weigh_differences(related.differences, gaps, noise, rate)
            limits = larger.low - smaller.high, larger.high - smaller.low
            proofs.append(
                (related.users, partial(tighten_differences, related.differences, *limits))
            )
        slow_proofs: list[_Proof] = []
        for family in related.families:
            of = _look_up(pool, family.hashes)
            slow_proofs.append((family.users, partial(prove_rest, family.twins, of.low, of.high)))
        yield DRIVER, Counter(contradictions=_deduce(related.users, states, proofs, slow_proofs))
        parts = split(key, related.users, self.shape.block_users, states, *sums)
        yield from self._in_release(key, parts)

    def _states(self, key: int, guesses: Guesses, parts: list[Part]) -> tuple[range, States]:
        span = self.shape.user_span(key % self.shape.blocks)
        states = gathered(parts, 0, span, np.maximum).astype(np.int8)
        at = guesses.ids - span.start
        states[at] = np.maximum(states[at], guesses.states)
        return span, states

    def share(
        self, key: int, decoded: list[Guesses], parts: list[Part]
    ) -> Iterator[tuple[int, Any]]:
        """Tell each block all that is certain about its users, and count what is news to it."""
        span, states = self._states(key, decoded[0], parts)
        yield from replies(key, parts, span, states)
        news = sum(int((part.columns[0] != states[part.ids - span.start]).sum()) for part in parts)
        yield DRIVER, Counter(news=news)

    def conclude(
        self, key: int, decoded: list[Guesses], parts: list[Part]
    ) -> Iterator[tuple[int, Guesses]]:
        (guesses,), rate = decoded, self.rates[key // self.shape.blocks]
        span, states = self._states(key, guesses, parts)
        at = guesses.ids - span.start
        shifts, weights = (gathered(parts, column, span)[at] for column in (1, 2))
        states = states[at]
        by_difference = (rate + shifts / np.where(weights, weights, 1)).clip(0, 1)
        probabilities = guesses.probabilities
        if not self.shape.is_small_and_dense:  # there the decoder has used the differences itself
            is_surer = np.abs(by_difference - rate) > np.abs(probabilities - rate)
            probabilities = np.where(is_surer, by_difference, probabilities)
        probabilities, by_difference = (
            np.where(states == UNRESOLVED, each, states == ONE)
            for each in (probabilities, by_difference)
        )
        others = guesses.others | {"differences": by_difference}
        yield key, Guesses(guesses.ids, probabilities, states, others)


def _look_up(pool: pa.Table, hashes: Hashes) -> CountEvidence:
    rows = pool.take(np.searchsorted(pool["hash"].to_numpy(), hashes))
    return CountEvidence(*(np.array(rows[name]) for name in _POOLING))  # type: ignore[arg-type]


def _deduce(users: Integers, states: States, quick: list[_Proof], slow: list[_Proof]) -> int:
    """Run the proofs until none resolves anyone more. Returns how many counts are contradicted.

    A proof runs again only if it has new states to go on, and a slow one only if no quick one has.
    """
    proofs = [(np.searchsorted(users, ids), prove) for ids, prove in quick + slow]
    seen, has_news = [-1] * len(proofs), True
    while has_news:
        has_news = False
        for number, (at, prove) in enumerate(proofs):
            if number == len(quick) and has_news:
                break
            if np.count_nonzero(own := states[at]) > seen[number]:
                if contradictions := prove(own):
                    return contradictions
                states[at], seen[number], has_news = own, int(np.count_nonzero(own)), True
    return 0


def weigh_differences(differences: Any, gaps: Reals, noise: Reals, rate: float) -> Reals:
    """Two rows with an entry for each user: the weighted sum of how far each of their differences
    moves their probability from the rate, and the sum of the weights.

    A user's differences share counts, so they are averaged, and the most precise weigh the most.
    A difference's users share its excess equally, less what noise explains. For a single user,
    Bayes' rule gives the probability.
    """
    sizes, balance = np.diff(differences.indptr), differences.sum(axis=1)
    bit_variance = rate * (1 - rate)
    variance = np.maximum(noise + (sizes - 1) * bit_variance, LEAST_VARIANCE)
    shared = (gaps - rate * balance) * bit_variance / (noise + sizes * bit_variance)
    alone = expit(logit(rate) + (gaps - 0.5) / variance) - rate  # the user is in the larger one
    weights = variance**-2
    shifts = np.where(sizes == 1, alone, shared)
    return np.stack([weights * shifts @ differences, weights @ abs(differences)])
