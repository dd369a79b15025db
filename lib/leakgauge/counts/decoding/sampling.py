"""Metropolis sampling of the bits, under a defense's own likelihood and a uniform base rate."""

from __future__ import annotations

from math import log
from typing import Any

import numpy as np

from leakgauge.compiling import compiled, vectorised
from leakgauge.counts.defenses.mechanisms import CountEvidence, Reals
from leakgauge.counts.designs.design import Design

ROUNDS = 1_000  # each of as many moves as there are users
LEAST_MOVES = 100_000
MAX_CELLS = 500_000  # of a design that is worth sampling; a larger one's normal curves are good
PENALTY = 2.0  # for each unit that a count lies outside its limits, where a chain may pass
COLD_START = 0.15
RIVAL = 8.0  # a chain whose mean log-posterior is this far below the other's is stuck


def sample_bits(
    design: Design,
    evidence: CountEvidence,
    guess: Reals,
    random: np.random.Generator,
    priors: Reals | None = None,
) -> Reals | None:
    """Each user's probability, or None if no chain found bits that fit the counts.

    One chain starts from the guess. The other starts from the commoner value, and is annealed.
    `priors` are log-odds that say who the ones are, and not how many.
    """
    widths = design.sizes + 3  # from -1 to size + 1, so that a step off either end can be read
    offsets = np.cumsum(widths) - widths + 1
    queries = np.repeat(np.arange(design.articles), widths)
    counts = np.arange(widths.sum()) - offsets[queries]
    nearest = np.clip(counts, evidence.low[queries], evidence.high[queries])
    table = evidence.log_likelihood(queries, nearest) - PENALTY * np.abs(counts - nearest)
    rows = np.ascontiguousarray(design.array.T, np.float32)

    lifts = np.zeros(design.users) if priors is None else priors
    ways = np.append(0.0, np.full(design.users, -np.inf))  # the weight of each count of ones
    for lift in lifts:
        ways[1:] = np.logaddexp(ways[1:], ways[:-1] + lift)

    chains = []
    for bits, start in [
        (guess > 0.5, 1.0),
        (np.full(design.users, guess.mean() > 0.5), COLD_START),
    ]:
        limits = offsets + evidence.low, offsets + evidence.high
        places = offsets + design.counts(bits)
        ones, kept, fit = _walk(rows, table, places, *limits, lifts, ways, bits, start, random)
        if kept:
            chains.append((fit / kept, ones / kept))
    if not chains:
        return None
    best = max(fit for fit, _ in chains)
    found = [chances for fit, chances in chains if fit > best - RIVAL]
    if np.ptp(found, axis=0).max() > 0.5:  # equally good and far apart: neither has mixed
        found.append(guess)
    return np.asarray(np.mean(found, axis=0))


@vectorised
def _gain(rising: Any, falling: Any, up: Any, down: Any) -> float:
    """The change in log-likelihood as one user's bit rises and another's falls."""
    total = np.float32(0)
    for query in range(len(up)):
        both = rising[query] * falling[query]
        total += (rising[query] - both) * up[query] + (falling[query] - both) * down[query]
    return float(total)


@compiled
def _walk(
    rows: Any,
    table: Any,
    places: Any,
    low: Any,
    high: Any,
    lifts: Any,
    ways: Any,
    bits: Any,
    start: float,
    random: Any,
) -> tuple[Any, int, float]:
    """Sums of the bits, of 1, and of the log-posterior, over the later states that fit."""
    users, queries = rows.shape
    order = np.argsort(~bits, kind="mergesort")  # the ones come first
    count = int(bits.sum())
    nobody = np.zeros(queries, np.float32)
    up = (table[places + 1] - table[places]).astype(np.float32)
    down = (table[places - 1] - table[places]).astype(np.float32)
    ones, kept, fit = np.zeros(users), 0, 0.0
    rounds = max(ROUNDS, LEAST_MOVES // users)
    for step in range(rounds):
        coldness = start ** max(0.0, 1 - step / (0.3 * rounds))
        for move in range(users):
            rise = fall = -1
            prior = 0.0
            if move % 2:
                if count == 0 or count == users:
                    continue
                fall = int(random.random() * count)
                rise = count + int(random.random() * (users - count))
                prior = lifts[order[rise]] - lifts[order[fall]]
            else:
                place = int(random.random() * users)
                if place < count:
                    fall, prior = place, ways[count] - ways[count - 1] - lifts[order[place]]
                else:
                    rise, prior = place, ways[count] - ways[count + 1] + lifts[order[place]]
            rising = rows[order[rise]] if rise >= 0 else nobody
            falling = rows[order[fall]] if fall >= 0 else nobody
            odds = coldness * _gain(rising, falling, up, down) + prior
            if odds < -20 or (odds < 0 and log(random.random()) > odds):
                continue
            for query in range(queries):
                places[query] += int(rising[query] - falling[query])
                here = places[query]
                up[query] = table[here + 1] - table[here]
                down[query] = table[here - 1] - table[here]
            if fall < 0:
                fall, count = count, count + 1
            elif rise < 0:
                count -= 1
                rise = count
            order[rise], order[fall] = order[fall], order[rise]
        if step >= 0.4 * rounds and ((low <= places) & (places <= high)).all():
            ones[order[:count]] += 1
            kept += 1
            fit += table[places].sum() + lifts[order[:count]].sum() - ways[count]
    return ones, kept, fit
