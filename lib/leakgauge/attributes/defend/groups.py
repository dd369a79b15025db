"""On arrays: forming balanced groups of similar users.

- A user's *chances* are the attack's probabilities of the audited values.
- Their *taste* is a few numbers that sum up their rows.
- Users are sorted into *bands* of like chances, as many as a group has members. A group takes one
  user from each band, so that all groups are alike in their chances, and takes users of like taste.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from leakgauge.arrays import Counts, Floats, Integers, Reals

MATCHING_ROUNDS = 3
RIDGE = 1e-3


def form_groups(
    chances: Floats,
    taste: Floats,
    communities: Integers,
    size: int,
    *,
    shares: Floats,
    community_risk: float,
    matched: int,
) -> Counts:
    """For each user, the position of one member who stands for their group.

    A group has at least `size` members, or else everyone. `shares` has each value's share of all
    users. Groups stay within communities, as far as knowing those gives at most `community_risk`.
    Of their columns, the one that tells least is taken.
    So many groups are `matched` at once, which takes the cube of that in time.
    """
    spreads = np.sqrt(np.maximum(shares * (1 - shares), 1e-6))
    chosen = min(communities.T, key=partial(_explained, chances / spreads))
    kept = _communities_to_keep(chances, spreads, chosen, size, community_risk)
    leaders = np.empty(len(chances), np.int64)
    for community in np.unique(kept):
        users = np.flatnonzero(kept == community)
        own = chances[users] / spreads
        leaders[users] = users[_group_users(own, _beyond(own, taste[users]), size, matched)]
    return leaders


def _explained(chances: Floats, communities: Integers) -> float:
    """The sum of squares of the chances that lies between the communities."""
    _, sizes, excess = _by_community(chances, communities)
    return float((excess**2 / sizes[:, None]).sum())


def _by_community(chances: Floats, communities: Integers) -> tuple[Integers, Counts, Reals]:
    """Each user's community as a position, and each one's size and sum of centred chances."""
    _, places, sizes = np.unique(communities, return_inverse=True, return_counts=True)
    sums = [np.bincount(places, each) for each in (chances - chances.mean(axis=0)).T]
    return places, sizes, np.transpose(sums)


def _communities_to_keep(
    chances: Floats, spreads: Floats, communities: Integers, size: int, most: float
) -> Integers:
    """Each user's community, or -1 if it is too small for a group, or tells too much.

    Those that differ least from the whole are kept first. All the others are mixed.
    """
    places, sizes, excess = _by_community(chances, communities)
    excess /= 2 * len(chances) * spreads**2  # so that its sizes add up to the view `value`
    is_kept, spent, total = np.zeros(len(sizes), bool), 0.0, 0.0
    for each in np.argsort(np.abs(excess).max(axis=1) / sizes, kind="stable"):
        of_rest = np.abs(total + excess[each])
        if sizes[each] >= size and max(spent + np.abs(excess[each]) + of_rest) <= most:
            is_kept[each], spent, total = True, spent + np.abs(excess[each]), total + excess[each]
    if 0 < sizes[~is_kept].sum() < size and is_kept.any():  # the rest need a group too
        is_kept[np.flatnonzero(is_kept)[sizes[is_kept].argmin()]] = False
    return np.where(is_kept[places], places, -1)


def _beyond(chances: Floats, taste: Floats) -> Floats:
    """The taste, less what the chances explain of it."""
    known, taste = chances - chances.mean(axis=0), taste - taste.mean(axis=0)
    squares = known.T @ known + RIDGE * len(known) * np.eye(known.shape[1])
    return np.asarray(taste - known @ np.linalg.solve(squares, known.T @ taste), np.float32)


def _group_users(chances: Floats, taste: Floats, size: int, matched: int) -> Counts:
    groups = len(chances) // size
    if groups < 2:
        return np.zeros(len(chances), np.int64)
    bands = len(chances) // groups
    members = np.vstack([*_into_bands(chances, np.arange(bands * groups), bands)])
    members = np.hstack([_match(taste, part) for part in _by_taste(taste, members, matched)])
    leaders = np.empty(len(chances), np.int64)
    leaders[members] = members[0]
    centres = taste[members].mean(axis=0)
    for user in range(members.size, len(chances)):  # fewer are left over than there are groups
        leaders[user] = members[0, ((centres - taste[user]) ** 2).sum(axis=1).argmin()]
    return leaders


def _along_main_direction(points: Floats) -> Floats:
    """Each point's place on the line along which they differ most."""
    flat = points.reshape(-1, points.shape[-1]).astype(float)
    flat -= flat.mean(axis=0)
    direction = np.linalg.eigh(flat.T @ flat)[1][:, -1]
    return np.asarray(points @ (direction * np.sign(direction[np.abs(direction).argmax()])))


def _into_bands(chances: Floats, users: Integers, bands: int) -> Iterator[Integers]:
    if bands == 1:
        yield users
        return
    users = users[np.argsort(_along_main_direction(chances[users]), kind="stable")]
    cut = len(users) // bands * (bands // 2)
    yield from _into_bands(chances, users[:cut], bands // 2)
    yield from _into_bands(chances, users[cut:], bands - bands // 2)


def _by_taste(taste: Floats, members: Integers, most: int) -> Iterator[Integers]:
    """Halve every band by taste, until at most so many groups are left. Each band is a row."""
    if members.shape[1] <= most:
        yield members
        return
    order = np.argsort(_along_main_direction(taste[members]), axis=1, kind="stable")
    for half in np.array_split(np.take_along_axis(members, order, axis=1), 2, axis=1):
        yield from _by_taste(taste, half, most)


def _match(taste: Floats, members: Integers) -> Integers:
    """Reorder each band, so that the users of a column are alike.

    This is k-means, with an assignment problem for each band against the sums of the others.
    """
    from scipy.optimize import linear_sum_assignment

    members, sums = members.copy(), np.zeros((members.shape[1], taste.shape[1]), np.float32)
    for turn in range(MATCHING_ROUNDS):
        for band in members:
            own = taste[band]
            sums -= own * (turn > 0)
            if sums.any():
                # Distances give the same answer as inner products, but are solved far sooner.
                centres = sums * np.float32(np.sqrt((own**2).sum() / (sums**2).sum()))
                costs = (own**2).sum(axis=1) - 2 * centres @ own.T
                band[:] = band[linear_sum_assignment(costs)[1]]
            sums += taste[band]
    return members
