"""Finding the bits that the counts prove.

`tighten` is the decoder `bounds`, Su and Lu's min/max message passing. An article tells a user that
their bit is at most its count minus the other users' lower bounds, and at least its count minus the
others' upper bounds. A user keeps the tightest bounds. Bounds only ever tighten, so the order of
the messages does not matter, and an article needs another look only when the bound of one of its
users has moved.

That looks at one count at a time. The difference of two counts can prove more, and so can any
linear combination of exact counts. `prove` tries those, in a design whose groups of twins are few
enough for dense linear algebra.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from leakgauge.arrays import Integers, Reals
from leakgauge.compiling import compiled
from leakgauge.counts.decoding.problem import Design, Twins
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


def tighten(
    design: Design, low: Integers, high: Integers, states: States, weights: Integers | None = None
) -> int:
    """Resolve, in place, all users that can be. Returns how many counts are then contradicted.

    The counts lie from `low` to `high`. With `weights`, each user stands for so many twins.
    """
    by_user = design.transposed
    return int(
        _tighten(
            design.starts,
            design.members,
            by_user.starts,
            by_user.members,
            low,
            high,
            states,
            np.ones(design.users, np.int64) if weights is None else weights,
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
    weights: Any,
) -> int:
    articles = len(starts) - 1
    # The fewest and the most ones that each audience can have, by its users' states.
    fewest, most = np.zeros(articles, np.int64), np.zeros(articles, np.int64)
    for article in range(articles):
        for push in range(starts[article], starts[article + 1]):
            user = members[push]
            fewest[article] += weights[user] if states[user] == ONE else 0
            most[article] += 0 if states[user] == ZERO else weights[user]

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
                    fewest[affected] += weights[user]
                else:
                    most[affected] -= weights[user]
                if not is_waiting[affected]:
                    is_waiting[affected] = True
                    stack[waiting] = affected
                    waiting += 1
    return int(((fewest > high) | (most < low)).sum())


def tighten_differences(differences: Any, low: Integers, high: Integers, states: States) -> int:
    """As `tighten`, for a sparse matrix whose rows add some users' bits and subtract others'.

    Each user gets an opposite, whose bit is 1 minus theirs. To subtract a user is then to add their
    opposite, and one more count says that the two of them have a single 1.
    """
    users, subtracted = len(states), differences < 0
    same, shift = sparse.eye_array(users, dtype=bool), subtracted.sum(axis=1)
    design = Design.of(sparse.block_array([[differences > 0, subtracted], [same, same]]))
    low, high = (np.append(limit + shift, np.ones(users, np.int64)) for limit in (low, high))
    with_opposites = np.append(states, np.zeros_like(states))
    contradictions = tighten(design, low, high, with_opposites)
    states[:] = with_opposites[:users]
    return contradictions


def prove(design: Design, evidence: CountEvidence) -> States:
    """All that `bounds`, differences and combinations prove, each building on the others.

    Counts with random error, which have a likelihood, get `bounds` alone.
    """
    states = np.zeros(design.users, np.int8)
    if evidence.likelihood is None:
        prove_rest(design.twins, evidence.low, evidence.high, states)
    else:
        tighten(design, evidence.low, evidence.high, states)
    return states


def prove_rest(twins: Twins, low: Integers, high: Integers, states: States) -> int:
    """As `tighten`, but with differences and combinations too."""
    matrix, groups = twins.merged.matrix, len(twins.sizes)
    # Take the resolved users out of their groups, and their ones out of the counts.
    sizes = np.bincount(twins.of_user[states == UNRESOLVED], minlength=groups)
    known_ones = matrix @ np.bincount(twins.of_user[states == ONE], minlength=groups)
    low, high = (limit - known_ones.astype(np.int64) for limit in (low, high))
    found = np.where(sizes, UNRESOLVED, ZERO).astype(np.int8)
    while not (contradictions := tighten(twins.merged, low, high, found, sizes)):
        is_unresolved, ones = found == UNRESOLVED, matrix @ (sizes * (found == ONE))
        # A count says nothing more if it would fit any bits of its unresolved users.
        is_open = (low > ones) | (high < ones + matrix @ (sizes * is_unresolved))
        if not is_open.any():
            break
        rest, weights = matrix[is_open][:, is_unresolved], sizes[is_unresolved]
        least, most = (low - ones)[is_open], (high - ones)[is_open]
        proven = np.zeros(len(weights), np.int8)
        if len(least) <= MAX_PAIRED_COUNTS:
            proven = _prove_by_difference(rest, weights, least, most)
        if not proven.any() and (is_exact := least == most).any():
            if (low == high).all() and not found.any() and not states.any():
                proven = _prove_by_combination(twins, low * 1.0)  # whose spectrum may be known
            else:
                exact = Twins.of(Design.of(rest[is_exact]), weights)
                proven = _prove_by_combination(exact, least[is_exact])[exact.of_user]
        if not proven.any():
            break
        found[is_unresolved] = proven
    states[:] = np.where(states == UNRESOLVED, found[twins.of_user], states)
    return contradictions


def _prove_by_difference(matrix: Any, sizes: Integers, low: Reals, high: Reals) -> States:
    """Compare every count a with every count b.

    If a exceeds b by the number of users who are in a and not in b, then all of those users are
    ones, and all who are in b and not in a are zeros.
    """
    members = matrix.astype(np.float32).toarray()  # exact for the users that one task can hold
    only_in_first = (matrix @ sizes)[:, None] - members * sizes.astype(np.float32) @ members.T
    is_extreme = (low[:, None] - high >= only_in_first).astype(np.float32)
    ones = (members * (is_extreme @ (1 - members))).any(axis=0)
    zeros = (members * (is_extreme.T @ (1 - members))).any(axis=0)
    return np.select([ones, zeros], [ONE, ZERO], UNRESOLVED).astype(np.int8)


def _prove_by_combination(twins: Twins, counts: Reals) -> States:
    """Solve the exact counts as linear equations.

    They fix a group's number of ones if its leverage, the squared length of its projection on the
    design's row space, is 1. Its users are then certain if that number is none or all of them.
    """
    is_fixed = (twins.spectrum[1] ** 2).sum(axis=1) > 1 - LEVERAGE_TOLERANCE
    ones = twins.shares(counts) * twins.sizes
    has_none, has_all = np.abs(ones) < 0.1, np.abs(ones - twins.sizes) < 0.1
    states = np.select([is_fixed & has_none, is_fixed & has_all], [ZERO, ONE], UNRESOLVED)
    return states.astype(np.int8)
