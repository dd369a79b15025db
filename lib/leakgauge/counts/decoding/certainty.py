"""Who is disclosed for certain, in a design that is small enough for dense linear algebra.

`bounds` looks at one count at a time. The difference of two counts can prove more, and so can any
linear combination of exact counts.
"""

from __future__ import annotations

import numpy as np

from leakgauge.counts.decoding.bounds import ONE, UNRESOLVED, ZERO, States, tighten
from leakgauge.counts.designs.design import Design
from leakgauge.counts.mechanisms import CountEvidence, Integers, Reals

MAX_PAIRED_COUNTS = 2_000  # with more counts, comparing all pairs of them costs too much
LEVERAGE_TOLERANCE = 1e-7  # with a leverage this near to 1, no other whole numbers fit the counts


def prove(design: Design, evidence: CountEvidence) -> States:
    """All that `bounds`, differences and combinations prove, each building on the others.

    Counts with random error, which have a likelihood, get `bounds` alone.
    """
    states = np.zeros(design.users, np.int8)
    tighten(design, evidence, states)
    while evidence.likelihood is None and (is_unresolved := states == UNRESOLVED).any():
        # Take the resolved users out of the design, and their ones out of the counts.
        known_ones = design.counts(states == ONE)
        rest = design if is_unresolved.all() else Design.of(design.matrix[:, is_unresolved])
        proven = np.zeros(rest.users, np.int8)
        if (is_exact := evidence.variance == 0).any():
            exact = rest if is_exact.all() else Design.of(rest.matrix[is_exact])
            proven = _prove_by_combination(exact, (evidence.mean - known_ones)[is_exact])
        if not proven.any() and design.articles <= MAX_PAIRED_COUNTS:
            low, high = evidence.low - known_ones, evidence.high - known_ones
            proven = _prove_by_difference(rest, low, high)
        if not proven.any():
            break
        states[is_unresolved] = proven
        tighten(design, evidence, states)
    return states


def _prove_by_difference(design: Design, low: Integers, high: Integers) -> States:
    """Compare every count a with every count b.

    If a exceeds b by the number of users who are in a and not in b, then all of those users are
    ones, and all who are in b and not in a are zeros.
    """
    members = design.array.astype(np.float32)
    only_in_first = design.sizes[:, None] - members @ members.T
    is_extreme = (low[:, None] - high >= only_in_first).astype(np.float32)
    ones = (members * (is_extreme @ (1 - members))).any(axis=0)
    zeros = (members * (is_extreme.T @ (1 - members))).any(axis=0)
    return np.select([ones, zeros], [ONE, ZERO], UNRESOLVED).astype(np.int8)


def _prove_by_combination(design: Design, counts: Reals) -> States:
    """Solve the exact counts as linear equations.

    Users who are in exactly the same counts form a group. The equations fix the group's number of
    ones if its leverage, the squared length of its projection on the design's row space, is 1. Its
    users are then certain if that number is none or all of them.
    """
    if not len(design.members):
        return np.zeros(design.users, np.int8)
    group_sizes = np.bincount(design.twin_groups)[design.twin_groups]
    leverages = (design.spectrum[1] ** 2).sum(axis=1) * group_sizes
    is_fixed = leverages > 1 - LEVERAGE_TOLERANCE
    ones = design.solve(counts) * group_sizes
    has_none, has_all = np.abs(ones) < 0.1, np.abs(ones - group_sizes) < 0.1
    states = np.select([is_fixed & has_none, is_fixed & has_all], [ZERO, ONE], UNRESOLVED)
    return states.astype(np.int8)
