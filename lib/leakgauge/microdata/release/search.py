"""Finding the released classes that fit a person, or that lie nearest. It works on arrays alone.

A person is a point, with a rank in each known column, and a class is a box of labels. The classes
are sorted, and a binary tree over that order holds the box around each stretch of them. A search
skips every stretch whose box is too far away.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from leakgauge.arrays import Codes, Counts, Flags, Integers, Reals
from leakgauge.compiling import compiled
from leakgauge.microdata.release.labels import Labels, Values

LEAF_CLASSES = 8
# Among the nearest classes, a label that covers everyone counts as so far away. A wrong one is 1.
VAGUENESS = 2 / 3
TOLERANCE = 1e-9


class Boxes(NamedTuple):
    order: Counts  # the classes, as the tree has them
    labels: Codes  # by sorted class and column; they are numbered through all the columns
    starts: Counts  # as in `Labels`, and so are the next two, but in ranks
    lows: Reals
    highs: Reals
    vagueness: Reals  # of each sorted class
    is_ordered: Flags  # by column
    tree_lows: Reals  # by node and column. Node i has the children 2i and 2i + 1.
    tree_highs: Reals


def boxes_of(
    values: Sequence[Values], labels: Sequence[Labels], codes: Sequence[Integers]
) -> Boxes:
    """Each argument has an entry for each column. `codes` has the label of each class."""
    lowest, highest, sort_keys = [], [], []
    vagueness = np.zeros(len(codes[0]))
    for column, read, code in zip(values, labels, codes, strict=True):
        low, high = map(column.ranks, read.bounds())
        lowest.append(low[code])
        highest.append(high[code])
        sort_keys.append(np.argsort(np.lexsort([high, low]))[code])
        covered = read.sums(column.rows.astype(float)) / column.rows.sum()
        vagueness += (VAGUENESS * np.sqrt(covered) * ~read.is_exact)[code]
    # A mismatch in a column with few values costs most, so those columns cut the tree first.
    few_first = np.argsort([len(column) for column in values], kind="stable")
    order = np.lexsort([sort_keys[column] for column in few_first[::-1]])

    firsts = np.arange(0, len(order), LEAF_CLASSES)
    leaves = 1 << (len(firsts) - 1).bit_length()
    trees = []
    for ends, outer, empty in [(lowest, np.minimum, np.inf), (highest, np.maximum, -np.inf)]:
        tree = np.full((2 * leaves, len(values)), empty)
        tree[leaves:][: len(firsts)] = outer.reduceat(np.column_stack(ends)[order], firsts)
        for width in (leaves >> level for level in range(leaves.bit_length() - 1)):
            tree[width // 2 : width] = outer(
                *tree[width : 2 * width].reshape(-1, 2, len(values)).swapaxes(0, 1)
            )
        trees.append(tree)

    label_offsets = np.cumsum([0, *(len(read.is_exact) for read in labels)])
    run_counts = np.concatenate([np.diff(read.starts) for read in labels])
    pairs = list(zip(values, labels, strict=True))
    return Boxes(
        order,
        (np.column_stack(codes) + label_offsets[:-1])[order].astype(np.int32),
        np.append(0, run_counts.cumsum()),
        np.concatenate([column.ranks(read.lows) for column, read in pairs]),
        np.concatenate([column.ranks(read.highs) for column, read in pairs]),
        vagueness[order],
        np.array([column.is_ordered for column in values]),
        *trees,
    )


@compiled
def search(points: Reals, boxes: Boxes, is_nearest: bool) -> tuple[Counts, Codes, Reals]:
    """For each point, the classes that fit it, or else all that are nearest, and their distance.

    The classes of point i are `found[ends[i] : ends[i + 1]]`. A distance is a sum over the columns:
    1 for a wrong category, and for a wrong number the root of the share of people in between.
    """
    order, labels, starts, lows, highs, vagueness, is_ordered, tree_lows, tree_highs = boxes

    # These are inner functions, since numba would count references to every array at each call.
    def cost(gap: float, column: int) -> float:
        return 0.0 if gap <= 0 else np.sqrt(gap) if is_ordered[column] else 1.0

    def to_node(index: int, node: int, limit: float) -> float:
        """At most the distance to any class under it. It stops adding once the limit is passed."""
        distance = np.inf if tree_lows[node, 0] == np.inf else 0.0
        for column in range(len(is_ordered)):
            rank = points[index, column]
            distance += cost(
                max(tree_lows[node, column] - rank, rank - tree_highs[node, column]), column
            )
            if distance > limit + TOLERANCE:
                break
        return distance

    def to_class(index: int, place: int, limit: float) -> float:
        distance = vagueness[place] if is_nearest else 0.0
        for column in range(len(is_ordered)):
            rank, label, gap = points[index, column], labels[place, column], np.inf
            for run in range(starts[label], starts[label + 1]):
                gap = min(gap, max(lows[run] - rank, rank - highs[run]))
            distance += cost(gap, column)
            if distance > limit + TOLERANCE:
                break
        return distance

    leaves = len(tree_lows) // 2
    ends, distances = np.zeros(len(points) + 1, np.int64), np.full(len(points), np.inf)
    found, count = np.empty(len(points) + LEAF_CLASSES, np.int32), 0
    nodes, bounds = np.empty(128, np.int64), np.empty(128)  # a stack
    for index in range(len(points)):
        limit = 1e9 if is_nearest else 0.0
        nodes[0], bounds[0], waiting = 1, 0.0, 1
        while waiting:
            waiting -= 1
            node = nodes[waiting]
            if bounds[waiting] > limit + TOLERANCE:
                continue
            if node < leaves:
                left = to_node(index, 2 * node, limit)
                right = to_node(index, 2 * node + 1, limit)
                nearer = int(right < left)  # which is put on top
                nodes[waiting], bounds[waiting] = 2 * node + 1 - nearer, max(left, right)
                nodes[waiting + 1], bounds[waiting + 1] = 2 * node + nearer, min(left, right)
                waiting += 2
                continue
            if count + LEAF_CLASSES > len(found):
                found = np.concatenate((found, np.empty_like(found)))
            first = (node - leaves) * LEAF_CLASSES
            for place in range(first, min(first + LEAF_CLASSES, len(order))):
                distance = to_class(index, place, limit)
                if distance < limit - TOLERANCE:
                    limit, count = distance, ends[index]
                if distance <= limit + TOLERANCE:
                    found[count], count = order[place], count + 1
                    distances[index] = limit
        ends[index + 1] = count
    return ends, found[:count], distances
