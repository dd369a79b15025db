"""Finding the bits that the counts prove.

`tighten` is the decoder `bounds`, Su and Lu's min/max message passing. An article tells a user that
their bit is at most its count minus the other users' lower bounds, and at least its count minus the
others' upper bounds. A user keeps the tightest bounds. Bounds only ever tighten, so the order of
the messages does not matter, and an article needs another look only when the bound of one of its
users has moved.

That looks at one count at a time. The difference of two counts can prove more, and so can any
linear combination of exact counts. `prove` tries those, in a design whose counts, or whose groups
of twins, are few enough for dense linear algebra.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from leakgauge.arrays import Integers, Reals
from leakgauge.compiling import compiled
from leakgauge.counts.decoding.problem import RANK_TOLERANCE, Design, Twins
from leakgauge.counts.mechanisms import CountEvidence

States = NDArray[np.int8]  # for each user, what is certain about their bit
UNRESOLVED, ZERO, ONE = 0, 1, 2

MAX_PAIRED_COUNTS = 2_000  # with more counts, comparing all pairs of them costs too much
DENSE_SHARE = 0.1  # of a matrix that is filled, from which dense products are quicker
PART_SETS = 4  # that are tried for one total
LEVERAGE_TOLERANCE = 1e-7  # with a leverage this near to 1, no other whole numbers fit the counts
PROBES = 4  # random vectors, by which the leverages of very many groups are estimated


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
    weights = np.ones(design.users, np.int64) if weights is None else weights
    by_user = design.transposed.starts, design.transposed.members
    return int(_tighten(design.starts, design.members, *by_user, low, high, states, weights))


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
    """Compare every count a with every count b, and every total with its parts.

    If a exceeds b by the number of users who are in a and not in b, then all of those users are
    ones, and all who are in b and not in a are zeros.
    """
    if matrix.nnz > DENSE_SHARE * np.prod(matrix.shape, dtype=float):
        members = matrix.astype(np.float32).toarray()  # exact for the users that one task can hold
        shared = members * sizes.astype(np.float32) @ members.T
    else:
        shared = (matrix @ sparse.diags_array(sizes * 1.0) @ matrix.T).toarray()
    only_in_first = shared.diagonal()[:, None] - shared
    is_extreme = (low[:, None] - high >= only_in_first) & (only_in_first + only_in_first.T > 0)
    states = np.zeros(len(sizes), np.int8)
    for state, pairs in [(ZERO, is_extreme.T), (ONE, is_extreme)]:
        # How many of a count's partners have each of its users, against how many it has.
        within = matrix.multiply(sparse.csr_array(pairs * 1.0) @ matrix)
        lacking = sparse.csr_array(sparse.diags_array(pairs.sum(axis=1) * 1.0) @ matrix - within)
        states[lacking.indices[lacking.data > 0]] = state
    if (low < high).any():  # of exact counts, their combinations prove the same
        for total, parts in _totals_with_parts(shared):
            rest = np.asarray(matrix[[total]].sum(axis=0) > matrix[parts].sum(axis=0))
            if high[total] <= low[parts].sum():
                states[rest] = ZERO
            elif low[total] - high[parts].sum() >= sizes @ rest:
                states[rest] = ONE
    return states


def _totals_with_parts(shared: Reals) -> Iterator[tuple[int, list[int]]]:
    """Counts within another that share no user, the largest first, from what each two share.

    Those that are left over may be another set of parts.
    """
    sizes = shared.diagonal()
    for total in range(len(sizes)):
        is_left = (shared[total] == sizes) & (sizes < sizes[total]) & (sizes > 0)
        for _ in range(PART_SETS):
            parts, may_join = [], is_left.copy()
            while may_join.any():
                parts.append(int((sizes * may_join).argmax()))
                may_join &= shared[parts[-1]] == 0
            is_left[parts] = False
            if len(parts) > 1:
                yield total, parts


def _prove_by_combination(twins: Twins, counts: Reals) -> States:
    """Solve the exact counts as linear equations.

    They fix a group's number of ones if its leverage, the squared length of its projection on the
    design's row space, is 1. Its users are then certain if that number is none or all of them.
    """
    if twins.is_small:
        leverages, ones = (twins.spectrum[1] ** 2).sum(axis=1), twins.shares(counts) * twins.sizes
    else:
        leverages, ones = _solve_for_many_groups(twins.merged.matrix, counts)
    is_fixed = leverages > 1 - LEVERAGE_TOLERANCE
    has_none, has_all = np.abs(ones) < 0.1, np.abs(ones - twins.sizes) < 0.1
    states = np.select([is_fixed & has_none, is_fixed & has_all], [ZERO, ONE], UNRESOLVED)
    return states.astype(np.int8)


def _solve_for_many_groups(matrix: Any, counts: Reals) -> tuple[Reals, Reals]:
    """The leverages and a solution, from few counts. No matrix of groups is made dense.

    Of a random vector, the part outside the row space is 0 just where the leverage is 1.
    """
    values, vectors = np.linalg.eigh((matrix @ matrix.T).toarray())
    is_kept = values > RANK_TOLERANCE * values.max()
    inverse = vectors[:, is_kept] / values[is_kept] @ vectors[:, is_kept].T
    outside = np.random.default_rng(0).standard_normal((matrix.shape[1], PROBES))
    for _ in range(2):  # the second time takes out the rounding errors of the first
        outside -= matrix.T @ (inverse @ (matrix @ outside))
    return 1 - (outside**2).max(axis=1), matrix.T @ (inverse @ counts)
