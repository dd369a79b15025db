"""Finding audiences whose counts are worth subtracting from one another.

Two audiences are *neighbours* if they differ by few users. They are found from sketches, which are
small enough to mail. A *family* is audiences that lie within one another, such as a total and its
parts, or the largest audiences as far as they cover the same users. Families are found from the
audiences themselves, in one task.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from leakgauge.arrays import Integers
from leakgauge.compiling import compiled
from leakgauge.counts.decoding.certainty import MAX_PAIRED_COUNTS
from leakgauge.counts.decoding.problem import Design
from leakgauge.engines.hashing import hash_of

BUCKETS = 6  # of each audience. Two that share nine users in ten miss them all once in a million.
SKETCH_SUMS = 64  # one for each bit of a user's hash
MAX_DIFFERENCE = 0.7  # the users in only one of two neighbours, as a share of the larger
LEAST_COMPARED = 256  # rows of a bucket on each side of an audience, and one more for each user
NEAREST = 3  # neighbours of each audience: two that come before it in size, and one after

ANCHORS = 4  # users of an audience. Only larger audiences that have them all may be its totals.
TOTALS = 6  # of those, only so many of the smallest are checked
MAX_ANCHOR_PUSHES = 30_000_000  # that are looked through for totals
MAX_OVERLAPS = 2e9  # in a family: the sum of its groups' degrees, squared
BATCH_PUSHES = 1_000  # of small families that are solved together


def sketch_audiences(design: Design, user_ids: Integers) -> tuple[Any, Any, Any]:
    """Each audience's hash, its buckets and its sketch.

    A bucket is the least of its users' hashes (MinHash), which similar audiences tend to share. A
    sketch holds sums in which each user counts as +1 or -1. Shared users cancel between two
    sketches, so their mean squared difference estimates how many users are not shared. The sums
    wrap around, which leaves small differences as they are.
    """

    def over_audiences(combine: np.ufunc, salt: int) -> NDArray[np.uint64]:
        return combine.reduceat(hash_of(salt, user_ids)[design.members], design.starts[:-1])

    buckets = np.stack([over_audiences(np.minimum, salt) for salt in range(BUCKETS)])
    bits = np.unpackbits(hash_of(-1, user_ids).view(np.uint8)).reshape(-1, SKETCH_SUMS)
    sketches = design.matrix.astype(np.int8) @ (2 * bits.view(np.int8) - 1)
    return over_audiences(np.bitwise_xor, -2), buckets, sketches


@compiled
def nearest_rows(buckets: Any, sizes: Any, sketches: Any) -> tuple[Any, Any]:
    """For rows sorted by bucket and size: each one's `NEAREST` rows or -1, and their distances."""
    rows = len(sizes)
    nearest, distances = np.full((rows, NEAREST), -1), np.full((rows, NEAREST), np.inf)
    first = 0  # of the bucket. It is always compared, as many audiences may each add to that one.
    for row in range(rows):
        first = first if buckets[first] == buckets[row] else row
        start = max(first, row - LEAST_COMPARED - sizes[row])
        for at in range(start, row):
            other = first if at == start else at
            if sizes[row] - sizes[other] > MAX_DIFFERENCE * sizes[row]:
                continue
            squares = 0
            for column in range(SKETCH_SUMS):
                gap = int(np.int8(sketches[row, column] - sketches[other, column]))
                squares += gap * gap
            distance = max(squares / SKETCH_SUMS, sizes[row] - sizes[other])
            if distance > MAX_DIFFERENCE * sizes[row] or sizes[other] < 2:
                continue
            if distance < distances[other, 2]:
                nearest[other, 2], distances[other, 2] = row, distance
            worse = 0 if distances[row, 0] > distances[row, 1] else 1
            if distance < distances[row, worse]:
                nearest[row, worse], distances[row, worse] = other, distance
    return nearest, distances


def find_families(design: Design) -> Iterator[NDArray[np.intp]]:
    """Sets of articles, each of which is small enough for `prove_rest`.

    Of a family that is too large, the largest articles are taken. The rest may fall into families
    again without its largest totals, such as an article that goes to everyone.
    """
    if len(covering := _largest_that_overlap(design)):
        yield _largest_that_fit(design, covering)
    parts, totals = _parts_and_totals(design)
    while len(parts):
        links = sparse.coo_array((np.ones(len(parts)), (parts, totals)), (design.articles,) * 2)
        families = connected_components(links, directed=False)[1]
        linked = np.union1d(parts, totals)
        linked = linked[np.argsort(families[linked], kind="stable")]
        largest_total = np.zeros(design.articles)  # that each article's family may keep
        for articles in _batches(
            np.split(linked, np.flatnonzero(np.diff(families[linked])) + 1), design
        ):
            yield (fitting := _largest_that_fit(design, articles))
            if len(fitting) < len(articles):
                largest_total[articles] = design.sizes[articles].max() / 2
        is_kept = design.sizes[totals] <= largest_total[totals]
        parts, totals = parts[is_kept], totals[is_kept]


def _largest_that_overlap(design: Design) -> NDArray[np.intp]:
    """Those of the largest audiences whose users are mostly in others of them too.

    Only such counts can cancel each other, as those by region and those by age do.
    """
    articles = np.argsort(-design.sizes, kind="stable")[:MAX_PAIRED_COUNTS]
    while len(articles):
        rows = design.matrix[articles]
        if (is_kept := 2 * (rows @ (rows.sum(axis=0) > 1)) > design.sizes[articles]).all():
            break
        articles = articles[is_kept]
    return articles


def _batches(families: list[NDArray[np.intp]], design: Design) -> Iterator[NDArray[np.intp]]:
    """Join families for as long as they have so few pushes that they are surely small together."""
    batch: list[NDArray[np.intp]] = []
    pushes = 0
    for family in families:
        more = design.sizes[family].sum()
        if batch and pushes + more > BATCH_PUSHES:
            yield np.concatenate(batch)
            batch, pushes = [], 0
        batch.append(family)
        pushes += more
    yield np.concatenate(batch)


def _parts_and_totals(design: Design) -> tuple[Integers, Integers]:
    """Pairs of articles of which the first lies within the second."""
    sizes, matrix = design.sizes, design.matrix.astype(np.int8)
    anchors = _anchors(design)
    shared = anchors @ matrix.T
    needed = np.repeat(np.diff(anchors.indptr).astype(np.int8), np.diff(shared.indptr))
    (found,) = np.nonzero(shared.data == needed)
    parts, totals = np.searchsorted(shared.indptr, found, "right") - 1, shared.indices[found]
    (larger,) = np.nonzero(sizes[totals] > sizes[parts])
    order = larger[np.lexsort((totals[larger], sizes[totals[larger]], parts[larger]))]
    parts, totals = parts[order], totals[order]
    is_near = np.arange(len(parts)) - np.searchsorted(parts, parts) < TOTALS
    parts, totals = parts[is_near], totals[is_near]
    is_within = _lies_within(design.starts, design.members, parts, totals)
    return parts[is_within], totals[is_within]


def _anchors(design: Design) -> Any:
    """A matrix of each article's users with the fewest articles, who are the quickest to look up.

    An article has none if it has one user, or if even those would take too long.
    """
    degrees = np.bincount(design.members)[design.members]
    articles = np.repeat(np.arange(design.articles), design.sizes)
    # Ties are broken by hash, since users with neighbouring ids often share other articles too.
    ties = (hash_of(np.arange(design.users)) >> np.uint64(54)).astype(np.int64)[design.members]
    order = np.argsort(articles << 34 | degrees << 10 | ties, kind="stable")
    pushes = order[np.arange(len(order)) - design.starts[articles] < ANCHORS]
    costs = np.bincount(articles[pushes], degrees[pushes], design.articles)
    cheapest = np.argsort(costs, kind="stable")
    has_anchors = design.sizes > 1
    has_anchors[cheapest[costs[cheapest].cumsum() > MAX_ANCHOR_PUSHES]] = False
    pushes = pushes[has_anchors[articles[pushes]]]
    places = articles[pushes], design.members[pushes]
    return sparse.csr_array((np.ones(len(pushes), np.int8), places), design.matrix.shape)


@compiled
def _lies_within(starts: Any, members: Any, parts: Any, totals: Any) -> Any:
    is_within = np.ones(len(parts), np.bool_)
    for pair in range(len(parts)):
        total = members[starts[totals[pair]] : starts[totals[pair] + 1]]
        for user in members[starts[parts[pair]] : starts[parts[pair] + 1]]:
            if total[min(np.searchsorted(total, user), len(total) - 1)] != user:
                is_within[pair] = False
                break
    return is_within


def _largest_that_fit(design: Design, articles: NDArray[np.intp]) -> NDArray[np.intp]:
    """Drop the smallest of these articles until the rest can be compared quickly."""
    articles = articles[np.argsort(-design.sizes[articles], kind="stable")][:MAX_PAIRED_COUNTS]
    twins = audiences_of(design, articles)[1].twins
    while not twins.is_small and np.square(twins.merged.transposed.sizes).sum() > MAX_OVERLAPS:
        twins = Design.of(twins.merged.matrix[: twins.merged.articles * 3 // 4]).twins
    return articles[: twins.merged.articles]


def audiences_of(design: Design, articles: Integers) -> tuple[Integers, Design]:
    """The users of some articles, and the design of only those users and articles."""
    rows = design.matrix[articles]
    users, members = np.unique(rows.indices, return_inverse=True)
    return users, Design(rows.indptr.astype(np.int64), members.astype(np.int32), len(users))
