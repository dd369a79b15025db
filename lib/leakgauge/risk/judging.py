"""Choosing the headline risk. The largest of many estimates would be too high by luck alone."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from leakgauge.risk import VIEWS
from leakgauge.risk.candidates import Candidate, Group
from leakgauge.statistics import ERROR, Estimate


@dataclass(frozen=True)
class Assessment:
    """Views that could not be judged have no risk and no group."""

    risk: Estimate | None
    headline: Group | None
    risks: dict[str, Estimate | None]  # of each view that was asked for
    groups: dict[str, Group]  # whom each of those is about
    covered: list[Group]  # all whose risk is at most the headline's upper end


@dataclass(frozen=True)
class _Figure:
    candidate: Candidate
    plain: Estimate
    low: float  # corrected for the number of candidates
    bounds: bool  # whether its upper end holds a pass back

    @property
    def group(self) -> Group:
        return self.candidate.group


def assess(
    candidates: Sequence[Candidate],
    views: Collection[str] = VIEWS,
    is_protected: Callable[[Group], bool] = lambda _: False,
) -> Assessment:
    chosen = [own for own in candidates if own.group.view in views]
    figures = []
    for own in chosen:
        low = own.interval(ERROR / len(chosen)).low
        bounds = own.is_large or low > 0 or is_protected(own.group)
        figures.append(_Figure(own, own.interval(ERROR), low, bounds))

    leaders, risks = {}, dict[str, Estimate | None]()
    for view in (view for view in VIEWS if view in views):
        risks[view] = None
        if within := [own for own in figures if own.group.view == view]:
            leaders[view] = _leader(within)
            risks[view] = _risk(leaders[view], within)
    if not leaders:
        return Assessment(None, None, risks, {}, [])
    headline = _headline(leaders)
    return Assessment(
        _risk(headline, figures),
        headline.group,
        risks,
        {view: own.group for view, own in leaders.items()},
        [own.group for own in figures if own.bounds],
    )


def _leader(figures: Sequence[_Figure]) -> _Figure:
    """Of equals, that about fewer people, and then the last attack."""
    if figures[0].group.view == "average":  # it has few candidates, all on the same people
        return max(reversed(figures), key=lambda own: own.plain.estimate)
    return _best_proven([own for own in figures if own.bounds] or figures)


def _best_proven(figures: Sequence[_Figure]) -> _Figure:
    """An attack that names nobody has a bound of 0, above others' by chance, but tells nothing."""
    return max(
        reversed(figures),
        key=lambda own: (own.group.right > 0, round(own.low, 9), -own.group.scored),
    )


def _headline(leaders: dict[str, _Figure]) -> _Figure:
    """That with the highest lower bound, but never less than `average` alone would say."""
    best = _best_proven([own for own in leaders.values() if own.bounds] or [*leaders.values()])
    average = leaders.get("average")
    if not (average and average.bounds):
        return best
    is_worse = best.low > 0 and best.plain.estimate > average.plain.estimate
    return best if is_worse else average


def _risk(leader: _Figure, figures: Sequence[_Figure]) -> Estimate:
    own = leader.plain if leader.group.view == "average" else replace(leader.plain, low=leader.low)
    high = max([own.high, *(other.plain.high for other in figures if other.bounds)])
    return Estimate(*(min(1.0, max(0.0, end)) for end in (own.estimate, own.low, high)))
