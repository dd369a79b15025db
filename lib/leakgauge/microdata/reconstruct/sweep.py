"""The levels that `reconstruct` tries, and what it advises from them.

Rounding is not monotone: a coarse level can leak where a finer one does not. So nothing here
bisects, and only levels that were run are advised.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from leakgauge.counts.defenses.defense import Defense
from leakgauge.counts.defenses.mechanisms import MECHANISMS
from leakgauge.levels import BitLevel
from leakgauge.statistics import Estimate

HOMEWORK_DEFENSES = ("round", "noise", "subsample")
SWEPT_DEFENSES = (*HOMEWORK_DEFENSES, "subsample-fixed")
FULL_GRID_ROWS = 200
COARSE_LEVELS = 10
ADDED_LEVELS = 3  # for each defense, in each round
STEEP = 0.15  # of an attack's whole fall in accuracy, between two neighbouring levels


@dataclass(frozen=True)
class AttackScore:
    accuracy: Estimate
    rare_recall: Estimate
    risk: Estimate | None  # in the view average


@dataclass(frozen=True)
class Growth:
    """A level's risk at some number of queries."""

    queries: int
    risk: Estimate | None
    holds: bool


@dataclass(frozen=True, kw_only=True)
class ReconstructionLevel(BitLevel):
    cost: float
    attacks: dict[str, AttackScore]
    strongest_attack: str
    stops_attack: bool  # the risk's upper bound is within the threshold, at these queries
    converged: bool
    growth: list[Growth] = field(default_factory=list)  # unless the queries have a limit
    holds_up_to: int | None = None  # queries, of those in `growth`


@dataclass(frozen=True)
class Protection:
    """A defense's most accurate level that stops the attack, and costlier ones that do not."""

    spec: str | None
    rmse: float | None
    leaks_again: list[str]


@dataclass(frozen=True)
class Common:
    """The lowest RMSE at which rounding, noise and subsampling all stop it, and their levels."""

    rmse: float
    specs: list[str]


def homework_levels(rows: int) -> list[Defense]:
    """Every whole level up to the number of rows, or a coarser grid for a large table."""
    rising = sampled = np.arange(1, rows + 1)
    if rows > FULL_GRID_ROWS:
        rising = np.unique(np.rint(np.geomspace(2, rows, COARSE_LEVELS)))
        shares = np.array([0.01, 0.05, 0.1, 0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99])
        sampled = np.unique(np.rint(rows * shares))
    return [Defense()] + [
        Defense(kind, float(level))
        for kind in SWEPT_DEFENSES
        for level in (sampled if MECHANISMS[kind].samples_rows else rising)
    ]


def transition_levels(levels: Sequence[ReconstructionLevel]) -> list[Defense]:
    """New levels halfway between neighbours where the verdict turns, or accuracy falls steeply."""
    added = []
    for kind in MECHANISMS:
        own = sorted(
            (level for level in levels if level.defense == kind), key=lambda level: level.level
        )
        if len(own) < 2:
            continue
        accuracy = np.array(
            [[s.accuracy.estimate for s in level.attacks.values()] for level in own]
        )
        falls = (
            np.abs(np.diff(accuracy, axis=0)) / np.maximum(np.ptp(accuracy, axis=0), 0.02)
        ).max(axis=1)
        gaps = []
        for fall, (lower, upper) in zip(falls, pairwise(own), strict=True):
            middle = round(
                (lower.level + upper.level) / 2, 0 if MECHANISMS[kind].has_whole_levels else 3
            )
            turns = lower.stops_attack != upper.stops_attack
            if lower.level < middle < upper.level and (turns or fall > STEEP):
                gaps.append((fall + STEEP * turns, middle))
        added += [Defense(kind, middle) for _, middle in sorted(gaps, reverse=True)[:ADDED_LEVELS]]
    return added


def advise(levels: Sequence[ReconstructionLevel]) -> tuple[dict[str, Protection], Common | None]:
    protections, stopping = {}, {}
    for kind in dict.fromkeys(level.defense for level in levels):
        own = sorted(
            (level for level in levels if level.defense == kind), key=lambda level: level.cost
        )
        stopping[kind] = [level for level in own if level.stops_attack]
        if not stopping[kind]:
            protections[kind] = Protection(None, None, [])
            continue
        best = stopping[kind][0]
        # A smaller sample, or a smaller ε, is the higher level.
        sign = -1 if MECHANISMS[kind].samples_rows or MECHANISMS[kind].is_private else 1
        leaking = [
            level
            for level in own
            if sign * level.level > sign * best.level
            and not level.stops_attack
            and level.risk
            and level.risk.low > 0
        ]
        specs = [level.spec for level in sorted(leaking, key=lambda level: level.level)]
        protections[kind] = Protection(best.spec, best.cost, specs)
    if not all(stopping.get(kind) for kind in HOMEWORK_DEFENSES):
        return protections, None
    rmse = max(stopping[kind][0].cost for kind in HOMEWORK_DEFENSES)
    nearest = [
        min(stopping[kind], key=lambda level: abs(level.cost - rmse)) for kind in HOMEWORK_DEFENSES
    ]
    return protections, Common(rmse, [level.spec for level in nearest])
