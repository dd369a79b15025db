"""Finding the bits that the counts prove.

`tighten` is the decoder `bounds`, Su and Lu's min/max message passing. An article tells a user that
their bit is at most its count minus the other users' lower bounds, and at least its count minus the
others' upper bounds. A user keeps the tightest bounds. Bounds only ever tighten, so the order of
the messages does not matter, and an article needs another look only when the bound of one of its
users has moved.

That looks at one count at a time. The difference of two counts can prove more, and so can any
linear combination of exact counts. `prove` tries those, in a design that is small enough for dense
linear algebra.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.arrays import Integers, Reals
from leakgauge.compiling import compiled
from leakgauge.counts.decoding.problem import Design
from leakgauge.counts.mechanisms import CountEvidence

States = NDArray[np.int8]  # for each user, what is certain about their bit
UNRESOLVED, ZERO, ONE = 0, 1, 2

MAX_PAIRED_COUNTS = 2_000  # with more counts, comparing all pairs of them costs too much
LEVERAGE_TOLERANCE = 1e-7  # with a leverage this near to 1, no other whole numbers fit the counts


def status_words(probabilities: Reals, states: States) -> pa.Array:
    """The column `status` of the table `estimates`. A probability of NaN is unresolved."""
    conditions = {
        "certain 1": states == ONE,
        "certain 0": states == ZERO,
        "likely 1": probabilities > 0.5,
        "likely 0": probabilities < 0.5,
    }
    codes = np.select(list(conditions.values()), range(1, len(conditions) + 1))
    return pa.array(["unresolved", *conditions]).take(codes)


def tighten(design: Design, evidence: CountEvidence, states: States) -> int:
    """Resolve, in place, all users that can be. Returns how many counts are then contradicted."""
    by_user = design.transposed
    return int(
        _tighten(
            design.starts,
            design.members,
            by_user.starts,
            by_user.members,
            evidence.low,
            evidence.high,
            states,
        )
    )


@compiled
def _tighten(
    starts: Any,
    members: Any,
    user_starts: Any,
    user_articles: Any,
    low: Any,
    high: Any,
    states: Any,
) -> int:
    articles = len(starts) - 1
    # The fewest and the most ones that each audience can have, by its users' states.
    fewest, most = np.zeros(articles, np.int64), np.zeros(articles, np.int64)
    for article in range(articles):
        for push in range(starts[article], starts[article + 1]):
            fewest[article] += 1 if states[members[push]] == ONE else 0
            most[article] += 0 if states[members[push]] == ZERO else 1

    # The articles that need a look are stack[:waiting].
    stack, is_waiting, waiting = np.arange(articles), np.ones(articles, np.bool_), articles
    while waiting:
        waiting -= 1
        article = stack[waiting]
        is_waiting[article] = False
        if fewest[article] == most[article]:  # all its users are resolved
            continue
        if high[article] <= fewest[article]:  # the known ones use up the count
            state = ZERO
        elif low[article] >= most[article]:  # the count needs every unresolved user
            state = ONE
        else:
            continue
        for push in range(starts[article], starts[article + 1]):
            user = members[push]
            if states[user] != UNRESOLVED:
                continue
            states[user] = state
            for link in range(user_starts[user], user_starts[user + 1]):
                affected = user_articles[link]
                if state == ONE:
                    fewest[affected] += 1
                else:
                    most[affected] -= 1
                if not is_waiting[affected]:
                    is_waiting[affected] = True
                    stack[waiting] = affected
                    waiting += 1
    return int(((fewest > high) | (most < low)).sum())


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
