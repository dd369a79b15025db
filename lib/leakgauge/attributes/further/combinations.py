"""Searching for yes-or-no features that tell something only together.

If a secret is "likes one of these two, but not both", neither like tells anything alone. A linear
model cannot see that, and a tree, which grows by one split at a time, only by luck. So combinations
are tried outright: the product of their centred features is tested against the misses. A model that
has a weight for each pattern of those features can then learn any rule on them.

Such a rule needs features that many users have and many lack. If one is rare, the others tell
something without it. So the search starts from the features that split the users most evenly.
"""

from __future__ import annotations

from itertools import combinations

import numpy as np

from leakgauge.arrays import Flags, Floats
from leakgauge.attributes.further.signs import Misses, least_surprise, surprise

# All pairs of so many features are tried; each of these with all pairs of the first few; and each
# with all triples of fewer still.
FEATURES, IN_TRIPLES, IN_FOURS = 256, 36, 14
LEAST_SHARE = 0.1  # of users who have one of those first few, and who lack it
MAX_USERS = 10_000
MAX_OUTCOMES = 6
MAX_CHECKED = 2_000
MAX_COMBINATIONS = 64


def telling_combinations(bits: Flags, known: Misses) -> list[tuple[int, ...]]:
    """Sets of columns of `bits`, the most telling first. The likeliest columns must come first."""
    step = 1 + len(bits) // (MAX_USERS + 1)
    bits, known = bits[::step, :FEATURES], known[::step]
    if bits.shape[1] < 2:
        return []
    shares = bits.mean(axis=0, dtype=np.float32)
    centred = np.asfortranarray(bits - shares)
    even = np.flatnonzero(np.minimum(shares, 1 - shares) >= LEAST_SHARE).tolist()
    stems: list[tuple[int, ...]] = [(column,) for column in range(len(shares))]
    stems += [*combinations(even[:IN_TRIPLES], 2), *combinations(even[:IN_FOURS], 3)]

    def product(columns: tuple[int, ...]) -> Floats:
        return np.asarray(centred[:, columns].prod(axis=1))

    # What single features tell must not pass for what their products do.
    gram = centred.T @ centred + np.eye(len(shares), dtype=np.float32)
    misses = known.misses - centred @ np.linalg.solve(gram, centred.T @ known.misses)
    outcomes = np.argsort(-known.variances.sum(axis=0), kind="stable")
    outcomes = outcomes[: 1 if len(outcomes) == 2 else MAX_OUTCOMES]
    misses, variances = misses[:, outcomes], known.variances[:, outcomes]

    # A first, quick look takes the features as independent, and all misses as equally large.
    products = np.stack([product(stem) for stem in stems])
    spreads = np.outer((products**2).mean(axis=1), centred.var(axis=0)) + 1e-12
    rough = np.zeros_like(spreads)
    for miss, variance in zip(misses.T, variances.sum(axis=0), strict=True):
        rough = np.maximum(rough, (products @ (centred * miss[:, None])) ** 2 / variance)
    rough /= 2 * spreads
    for row, stem in enumerate(stems):
        rough[row, list(stem)] = 0
    least = least_surprise(rough.size * len(outcomes))
    likely = np.flatnonzero(rough > least / 2)
    likely = likely[np.argsort(-rough.flat[likely], kind="stable")[:MAX_CHECKED]]
    sets = (
        tuple(sorted({*stems[row], int(column)}))
        for row, column in zip(*np.unravel_index(likely, rough.shape), strict=True)
    )

    # Each one that is taken explains some of the misses, so that its near copies are not taken too.
    found: list[tuple[int, ...]] = []
    for columns in sorted(dict.fromkeys(sets), key=len):
        feature = product(columns)
        feature -= feature.mean()
        sums, size = feature @ misses, np.abs(feature).max() + 1e-12
        if surprise(sums, feature**2 @ variances, size).max() > least:
            found.append(columns)
            misses -= np.outer(feature, sums / (feature @ feature))
    return found[:MAX_COMBINATIONS]
