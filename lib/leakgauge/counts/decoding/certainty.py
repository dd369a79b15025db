"""Who is disclosed for certain, in a design small enough for linear algebra.

`bounds` looks at one count at a time. Differences of two counts prove more, and so does any linear
combination of exact ones.
"""

from __future__ import annotations

import numpy as np

from leakgauge.counts.decoding.bounds import ONE, UNRESOLVED, ZERO, States, tighten
from leakgauge.counts.defenses.mechanisms import CountEvidence, Integers, Reals
from leakgauge.counts.designs.design import Design

MAX_PAIRED_COUNTS = 2_000
SLACK = 1e-7  # of a leverage; so near to 1, no other whole numbers fit the counts


def prove(design: Design, evidence: CountEvidence) -> States:
    """All that `bounds`, differences and combinations prove, each helping the others."""
    states = np.zeros(design.users, np.int8)
    tighten(design, evidence, states)
    while evidence.likelihood is None and not states.all():
        is_open, known = states == UNRESOLVED, design.counts(states == ONE)
        rest = design if is_open.all() else Design.of(design.matrix[:, is_open])
        found = np.zeros(rest.users, np.int8)
        if (is_exact := evidence.variance == 0).any():
            exact = rest if is_exact.all() else Design.of(rest.matrix[is_exact])
            found = _by_combination(exact, (evidence.mean - known)[is_exact])
        if not found.any() and design.articles <= MAX_PAIRED_COUNTS:
            found = _by_difference(rest, evidence.low - known, evidence.high - known)
        if not found.any():
            break
        states[is_open] = found
        tighten(design, evidence, states)
    return states


def _by_difference(design: Design, low: Integers, high: Integers) -> States:
    """If one count exceeds another by all the users that it alone has, those are ones, and the
    other's own users are zeros."""
    members = design.array.astype(np.float32)
    alone = design.sizes[:, None] - members @ members.T
    is_extreme = (low[:, None] - high >= alone).astype(np.float32)
    ones = (members * (is_extreme @ (1 - members))).any(axis=0)
    zeros = (members * (is_extreme.T @ (1 - members))).any(axis=0)
    return np.select([ones, zeros], [ONE, ZERO], UNRESOLVED).astype(np.int8)


def _by_combination(design: Design, counts: Reals) -> States:
    """Users in the same counts are certain if their sum is determined, and is none or all."""
    if not len(design.members):
        return np.zeros(design.users, np.int8)
    twins = np.bincount(design.twins)[design.twins]
    is_determined = (design.spectrum[1] ** 2).sum(axis=1) * twins > 1 - SLACK
    ones = design.solve(counts) * twins
    states = np.select([np.abs(ones) < 0.1, np.abs(ones - twins) < 0.1], [ZERO, ONE], UNRESOLVED)
    return np.asarray(states * is_determined, np.int8)
