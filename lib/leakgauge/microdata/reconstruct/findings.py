"""What `reconstruct` finds. The fields are the keys of its summary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from leakgauge.counts.sweep import Published
from leakgauge.levels import BitFindings, BitLevel
from leakgauge.microdata.predicates import PredicateCounts
from leakgauge.microdata.reconstruct.baselines import BaselineScore
from leakgauge.statistics import Estimate


@dataclass(frozen=True)
class AttackScore:
    """One attack at one level."""

    accuracy: Estimate
    rare_recall: Estimate  # the share of the rows with the rarer value that it gets right
    risk: Estimate | None  # in the view `average`


@dataclass(frozen=True)
class RiskAtQueries:
    """A level's risk at some number of queries."""

    queries: int
    risk: Estimate | None
    holds: bool  # whether the level stops the attack with that many


@dataclass(frozen=True, kw_only=True)
class ReconstructionLevel(BitLevel):
    cost: float
    attacks: dict[str, AttackScore]
    strongest_attack: str
    stops_attack: bool  # the risk's upper bound is within the threshold, with the audit's queries
    converged: bool
    growth: list[RiskAtQueries] = field(default_factory=list)  # empty if the queries have a limit
    holds_up_to: int | None = None  # the most queries in `growth` with which it stops the attack


@dataclass(frozen=True)
class Protection:
    """A defense's most accurate level that stops the attack, and stronger ones that do not."""

    spec: str | None
    rmse: float | None
    leaks_again: list[str]


@dataclass(frozen=True)
class CommonLevels:
    """The lowest RMSE at which rounding, noise and subsampling all stop the attack.

    `specs` has the level of each that comes nearest to that RMSE.
    """

    rmse: float
    specs: list[str]


@dataclass(frozen=True)
class SingleTarget:
    """The results of the attack in `single_target.py`."""

    prime: int
    queries: int
    accuracy: dict[str, Estimate]
    colliding: Estimate  # the share of people who have the same hash as another


@dataclass(frozen=True, kw_only=True)
class Reconstruction(BitFindings):
    levels: Sequence[ReconstructionLevel]
    rows: int
    rare_rows: int
    queries: int
    queries_limited: bool
    own_queries: bool  # the user listed the queries or tables
    predicates: PredicateCounts | None
    baseline: str
    baselines: dict[str, BaselineScore]
    # The risk of the pattern alone in each view; empty if no pattern was found.
    pattern_risks: dict[str, float | None]
    margin: float  # the risk within which a level stops the attack
    protection: dict[str, Protection]
    common: CommonLevels | None
    single_target: SingleTarget | None
    release: Published | None = None
