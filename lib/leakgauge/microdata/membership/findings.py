"""What `membership` finds. The fields are the keys of its summary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from leakgauge.levels import AuditFindings, CountLevel
from leakgauge.microdata.predicates import PredicateCounts
from leakgauge.statistics import Estimate


@dataclass(frozen=True)
class AttackRates:
    """One attack's true- and false-positive rates at one number of queries.

    For the calibrated rates, the threshold is set on half of the non-members, and the false
    positives are counted on the other half.
    """

    attack: str
    queries: int
    tpr: Estimate
    fpr: Estimate
    calibrated_tpr: Estimate
    calibrated_fpr: Estimate
    breaks_nominal_fpr: bool  # it clearly accuses more non-members than --fpr allows
    risk: Estimate


@dataclass(frozen=True, kw_only=True)
class MembershipLevel(CountLevel):
    cost: float
    rates: list[AttackRates]
    even_odds_risk: Estimate  # of an attacker who accuses whoever is likelier in than out
    # Each attack's true-positive rates at `roc_fprs`, with the largest number of queries.
    roc: dict[str, list[float]]
    certain: int | None = None  # members whose membership the user's own counts prove


@dataclass(frozen=True, kw_only=True)
class Membership(AuditFindings):
    levels: Sequence[MembershipLevel]
    members: int
    non_members: int
    look_alikes: int  # non-members who share all public columns with a member
    nominal_fpr: float
    roc_fprs: list[float]
    own_queries: bool = False
    predicates: PredicateCounts | None = None
