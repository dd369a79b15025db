"""Choosing the headline: the one candidate that is reported as the risk.

The largest of many estimates would be too high by chance alone. So candidates are compared by
lower bounds that are corrected for their number (Bonferroni). docs/risk.md states the rule.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from leakgauge.risk import VIEWS
from leakgauge.risk.assessment import Assessment, Group
from leakgauge.risk.candidates import Candidate
from leakgauge.statistics import ERROR_RATE, Estimate


@dataclass(frozen=True)
class _BoundedCandidate:
    """A candidate whose bounds have been worked out."""

    group: Group
    interval: Estimate  # the usual 95% interval, as if there were no other candidates
    corrected_low: float  # the lower bound, corrected for the number of candidates
    is_covered: bool  # a pass needs its upper bound to be within the limit


def assess(
    candidates: Sequence[Candidate],
    views: Collection[str] = VIEWS,
    is_protected: Callable[[Group], bool] = lambda _: False,
) -> Assessment:
    """Choose a leading candidate in each of the views, and the headline among the leaders.

    A pass covers a candidate that has enough people, or is clearly above 0, or is protected.
    """
    chosen = [candidate for candidate in candidates if candidate.group.view in views]
    bounded = []
    for candidate in chosen:
        group, corrected_low = candidate.group, candidate.interval(ERROR_RATE / len(chosen)).low
        is_covered = candidate.has_enough_people or corrected_low > 0 or is_protected(group)
        bounded.append(
            _BoundedCandidate(group, candidate.interval(ERROR_RATE), corrected_low, is_covered)
        )

    leaders: dict[str, _BoundedCandidate] = {}
    risks: dict[str, Estimate | None] = {view: None for view in VIEWS if view in views}
    for view in risks:
        if in_view := [candidate for candidate in bounded if candidate.group.view == view]:
            leaders[view] = _leader_of_view(in_view)
            risks[view] = _reported_risk(leaders[view], in_view)
    if not leaders:
        return Assessment(None, None, risks, {}, [])
    headline = _headline(leaders)
    return Assessment(
        _reported_risk(headline, bounded),
        headline.group,
        risks,
        {view: leader.group for view, leader in leaders.items()},
        [candidate.group for candidate in bounded if candidate.is_covered],
    )


def _leader_of_view(candidates: Sequence[_BoundedCandidate]) -> _BoundedCandidate:
    if candidates[0].group.view == "average":
        # These are few, and all about the same people, so their estimates can be compared.
        return max(reversed(candidates), key=lambda candidate: candidate.interval.estimate)
    return _highest_lower_bound(candidates)


def _highest_lower_bound(candidates: Collection[_BoundedCandidate]) -> _BoundedCandidate:
    """The best of the covered candidates, or of all if none is covered.

    A tie goes to the candidate about fewer people, and then to the later attack. An attack that
    names nobody comes last: its bound is exactly 0, which can be above the bounds that chance
    gives other attacks, but it tells a reader nothing.
    """

    def rank(candidate: _BoundedCandidate) -> tuple[bool, float, int]:
        group = candidate.group
        return group.right > 0, round(candidate.corrected_low, 9), -group.scored

    covered = [candidate for candidate in candidates if candidate.is_covered]
    return max(reversed(covered or list(candidates)), key=rank)


def _headline(leaders: dict[str, _BoundedCandidate]) -> _BoundedCandidate:
    """The leader with the highest lower bound, but never a lower risk than `average` gives."""
    best, average = _highest_lower_bound(leaders.values()), leaders.get("average")
    if not (average and average.is_covered):
        return best
    is_riskier = best.corrected_low > 0 and best.interval.estimate > average.interval.estimate
    return best if is_riskier else average


def _reported_risk(leader: _BoundedCandidate, rivals: Sequence[_BoundedCandidate]) -> Estimate:
    """The leader's estimate, with an upper end that also holds for every covered rival."""
    interval = leader.interval
    low = interval.low if leader.group.view == "average" else leader.corrected_low
    high = max([interval.high, *(rival.interval.high for rival in rivals if rival.is_covered)])
    return Estimate(*(min(1.0, max(0.0, end)) for end in (interval.estimate, low, high)))
