"""The levels of defense that `reconstruct` tries when the user names none.

Rounding is not monotone: a coarse level can leak where a finer one does not. So the levels are a
grid, with some added afterwards, and are never found by bisection.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from leakgauge.counts.defenses import Defense
from leakgauge.counts.mechanisms import MECHANISMS
from leakgauge.microdata.reconstruct.findings import ReconstructionLevel

SWEPT_DEFENSES = ("round", "noise", "subsample", "subsample-fixed")
FULL_GRID_ROWS = 200  # up to which every whole level is tried
COARSE_LEVELS = 10  # of each defense, for a larger table
ADDED_LEVELS = 3  # for each defense, in each round
# A fall in accuracy between neighbouring levels is steep if it is this share of the attack's whole
# fall.
STEEP = 0.15


def default_levels(rows: int) -> list[Defense]:
    """Every whole level up to the number of rows, or a coarser grid for a large table."""
    strengths = sample_sizes = np.arange(1, rows + 1)
    if rows > FULL_GRID_ROWS:
        strengths = np.unique(np.rint(np.geomspace(2, rows, COARSE_LEVELS)))
        shares = np.array([0.01, 0.05, 0.1, 0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99])
        sample_sizes = np.unique(np.rint(rows * shares))
    return [Defense()] + [
        Defense(kind, float(level))
        for kind in SWEPT_DEFENSES
        for level in (sample_sizes if MECHANISMS[kind].samples_rows else strengths)
    ]


def transition_levels(levels: Sequence[ReconstructionLevel]) -> list[Defense]:
    """New levels halfway between neighbours where the verdict turns, or accuracy falls steeply."""
    added = []
    for kind in MECHANISMS:
        by_level = sorted(
            (level for level in levels if level.defense == kind), key=lambda level: level.level
        )
        if len(by_level) < 2:
            continue
        accuracy = np.array(
            [[s.accuracy.estimate for s in level.attacks.values()] for level in by_level]
        )
        falls = (
            np.abs(np.diff(accuracy, axis=0)) / np.maximum(np.ptp(accuracy, axis=0), 0.02)
        ).max(axis=1)
        gaps = []
        for fall, (lower, upper) in zip(falls, pairwise(by_level), strict=True):
            middle = round(
                (lower.level + upper.level) / 2, 0 if MECHANISMS[kind].has_whole_levels else 3
            )
            verdict_turns = lower.stops_attack != upper.stops_attack
            if lower.level < middle < upper.level and (verdict_turns or fall > STEEP):
                priority = fall + STEEP if verdict_turns else fall
                gaps.append((priority, middle))
        added += [Defense(kind, middle) for _, middle in sorted(gaps, reverse=True)[:ADDED_LEVELS]]
    return added
