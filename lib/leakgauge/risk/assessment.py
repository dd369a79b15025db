"""From the tallies of all attacks to the one risk that is reported.

Each combination of an attack, a view, and a value or group of people is a *candidate* for the
risk. The figures of the views are:

- `average`: (precision - baseline) / (1 - baseline), over everyone.
- `value`: the true-positive rate minus the false-positive rate, for the holders of one value.
- `surest`: (precision - base) / max(1 - base, 0.5), among the surest 1%, 5% or 20% of people. The
  base is the mean share of the values that were guessed about them.

The largest of many estimates would be too high by chance alone. So the reported candidate, which is
called the *headline*, is chosen like this:

1. Each candidate gets a lower bound that is corrected for the number of candidates (Bonferroni).
2. The headline is the candidate with the highest such bound. It is `average` instead if no bound is
   above 0, or if the estimate of `average` is higher. Another view's estimate can thus be above the
   headline, if it is less certain.
3. The upper end of the risk is the highest upper bound among the candidates that a pass covers.
   These need no correction: a wrong pass needs the bound of the truly worst candidate to miss,
   which is no likelier for there being others.

The intervals take the scored people as independent, and do not allow for another choice of the
people whom an attack learns from. Where there are several trials, an interval is the wider of two:
the one that pools all trials, and Student's t interval over them. Where a fixed release is attacked
and everyone is scored, a covered figure is an exact count, and its interval has no width.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from math import erfc, sqrt

import numpy as np

from leakgauge.arrays import Reals
from leakgauge.risk import LEAST_PEOPLE, VIEWS
from leakgauge.risk.tally import SCORE_DIGITS, SUREST_SHARES, Tally, headroom, surest_groups
from leakgauge.statistics import (
    ERROR_RATE,
    Estimate,
    change,
    clopper_pearson,
    gain_over_baseline,
    normal_half_width,
    over_trials,
)

# A pass covers a group from these sizes. With fewer people the interval is so wide that even a
# release that leaks nothing would seldom pass.
ENOUGH_HOLDERS = 200  # of a value, and as many people without it
ENOUGH_SUREST = 400
# Beyond a control group, a figure is a difference that is then divided by as little as a half. It
# takes about this many times the people for as narrow an interval.
CONTROL_FACTOR = 4


@dataclass(frozen=True)
class TalliedAttack:
    """An attack's tally, and what it is about. Several may have the same name."""

    name: str
    tally: Tally
    values: Sequence[str] = ()  # the names of the values in `tally.flags`
    people_per_scored: float = 1  # scales a sample of scored people up to the whole population
    # The views in which it guesses a set of values, such as "above 30", and not one value.
    views_of_sets: Collection[str] = ()
    is_exact: bool = False  # the release is fixed, and everyone in it was scored
    least_room: float = 0.0  # the least divisor of the view `value` beyond a pattern
    control: Tally | None = None  # the same attack on other people, whose gain is taken off


@dataclass(frozen=True, kw_only=True)
class Group:
    """Some scored people, and how well an attack does on them."""

    view: str
    attack: str
    value: str | None = None  # in the view `value`: the value that they hold
    is_one_value: bool = True  # False if what is guessed is a set of values, such as "above 30"
    share: float | None = None  # in the view `surest`: their share of all who were scored
    scored: int  # how many they are
    right: float  # the share of them about whom the attack is right
    baseline: float  # the same by guessing; in `value`, the share of the others who are flagged
    people: int  # about whom the attack would be right, in the whole population


@dataclass(frozen=True)
class Assessment:
    """The risk of one release. A view that could not be judged has no risk and no group."""

    risk: Estimate | None
    headline: Group | None  # whom `risk` is about
    risks: dict[str, Estimate | None]  # in each view that was asked for
    groups: dict[str, Group]  # whom each of those is about
    covered: list[Group]  # those that a pass covers: their upper bounds are within that of `risk`
    # Protected values that got no figure. The audit must report each as a doubt.
    unjudged_protected: Sequence[str] = ()

    @property
    def covered_values(self) -> set[str]:
        """The single values whose holders a pass covers."""
        named = (group.value for group in self.covered if group.is_one_value)
        return {value for value in named if value is not None}

    @property
    def least_surest_share(self) -> float | None:
        """The smallest group of the view `surest` that a pass covers."""
        return min((group.share for group in self.covered if group.share), default=None)


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A group whose figure might be reported as the risk."""

    group: Group
    pooled: Callable[[float], Estimate]  # all trials' interval at an error rate; it may be below 0
    per_trial: Reals  # the figure in each trial alone
    size: float  # the scored people on whom the width of the interval depends, in all trials
    is_exact: bool = False

    def interval(self, error_rate: float) -> Estimate:
        return over_trials(self.pooled(error_rate), self.per_trial, error_rate)


@dataclass(frozen=True)
class _BoundedCandidate:
    """A candidate whose bounds have been worked out."""

    group: Group
    interval: Estimate  # the usual 95% interval, as if there were no other candidates
    corrected_low: float  # the lower bound, corrected for the number of candidates
    is_covered: bool  # a pass needs its upper bound to be within the limit


def assess(
    attacks: Iterable[TalliedAttack],
    views: Collection[str] = VIEWS,
    protected: Collection[str] = (),
    *,
    counts_people_once: bool = False,
    must_cover_average: bool = True,
) -> Assessment:
    """The risk in each of the views, and the headline among them.

    A small group has a wide interval even if nothing leaks, so demanding proof for every group
    would stop every release. A pass covers a group that has enough people, or is clearly above 0,
    or holds one of the `protected` values. A person counts in each trial towards "enough", unless
    `counts_people_once`. Any number is enough for `average`, if `must_cover_average`.
    """
    candidates = [
        replace(candidate, is_exact=attack.is_exact)
        for attack in attacks
        for view in VIEWS
        if view in views
        for candidate in _candidates(attack, view)
    ]
    enough = {
        "average": 0 if must_cover_average else np.inf,
        "value": ENOUGH_HOLDERS,
        "surest": ENOUGH_SUREST,
    }
    bounded = []
    for candidate in candidates:
        group, low = candidate.group, candidate.interval(ERROR_RATE / len(candidates)).low
        size = round(candidate.size / (len(candidate.per_trial) if counts_people_once else 1))
        is_covered = size >= enough[group.view] or low > 0 or group.value in protected
        interval = candidate.interval(ERROR_RATE)
        if is_covered and candidate.is_exact:
            low = round(interval.estimate, SCORE_DIGITS)
            interval = Estimate(low, low, low)
        bounded.append(_BoundedCandidate(group, interval, low, is_covered))

    leaders: dict[str, _BoundedCandidate] = {}
    risks: dict[str, Estimate | None] = {view: None for view in VIEWS if view in views}
    for view in risks:
        if in_view := [candidate for candidate in bounded if candidate.group.view == view]:
            leaders[view] = _leader_of_view(in_view)
            risks[view] = _reported_risk(leaders[view], in_view)
    judged = {candidate.group.value for candidate in bounded}
    unjudged = [value for value in protected if value not in judged]
    if not leaders:
        return Assessment(None, None, risks, {}, [], unjudged)
    headline = _headline(leaders)
    return Assessment(
        _reported_risk(headline, bounded),
        headline.group,
        risks,
        {view: leader.group for view, leader in leaders.items()},
        [candidate.group for candidate in bounded if candidate.is_covered],
        unjudged,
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


def _candidates(attack: TalliedAttack, view: str) -> Iterator[_Candidate]:
    if attack.control is None:
        yield from _CANDIDATES[view](attack)
        return
    theirs: dict[object, list[_Candidate]] = {}
    for other in _CANDIDATES[view](replace(attack, tally=attack.control)):
        theirs.setdefault((other.group.value, other.group.share), []).append(other)
    for ours in _CANDIDATES[view](attack):
        if others := theirs.get((ours.group.value, ours.group.share)):
            other = others.pop(0)  # a value has a candidate for each rule, in the same order
            interval = partial(_beyond_control, ours, other)
            size = min(ours.size, other.size) / CONTROL_FACTOR
            yield _Candidate(ours.group, interval, ours.per_trial, size)


def _beyond_control(ours: _Candidate, theirs: _Candidate, error_rate: float) -> Estimate:
    """(gain - the control's) / the room that the control's leaves."""
    control = theirs.interval(error_rate)
    if control.estimate < 0:  # doing worse than guessing on the control proves no leak
        control = Estimate(0, control.low - control.estimate, control.high - control.estimate)
    difference = change(ours.interval(error_rate), control)
    return Estimate(*(end / float(headroom(control.estimate)) for end in astuple(difference)))


def _average_candidates(attack: TalliedAttack) -> Iterator[_Candidate]:
    """The view `average`, unless the baseline is always right.

    It is about all who were scored, so it singles nobody out and has no least size.
    """
    outcomes = attack.tally.outcomes
    (neither, baseline_only), (attack_only, both) = outcomes.sum(axis=0).tolist()
    scored, hits = round(outcomes.sum()), attack_only + both
    if not attack_only + neither:
        return

    def interval(error_rate: float) -> Estimate:
        gain = gain_over_baseline(both, attack_only, baseline_only, neither, error_rate)
        assert gain is not None
        return gain

    group = Group(
        view="average",
        attack=attack.name,
        scored=scored,
        right=hits / scored,
        baseline=(baseline_only + both) / scored,
        people=round(hits * attack.people_per_scored / len(outcomes)),
    )
    misses, baseline_misses = outcomes[:, 0, :].sum(axis=1), outcomes[:, :, 0].sum(axis=1)
    yield _Candidate(group, interval, 1 - misses / baseline_misses, scored)


def _value_candidates(attack: TalliedAttack) -> Iterator[_Candidate]:
    """The view `value`, for each value and each rule by which people are flagged."""
    by_value = np.moveaxis(attack.tally.flags, 0, 2)
    for value, by_rule in zip(attack.values, by_value, strict=True):
        for flags in by_rule:
            (others, wrongly_flagged), (holders, found) = flags[:, :, :2].sum(axis=0).tolist()
            holders, others = round(holders), round(others)
            if min(holders, others) < LEAST_PEOPLE:
                continue
            group = Group(
                view="value",
                attack=attack.name,
                value=value,
                is_one_value="value" not in attack.views_of_sets,
                scored=holders,
                right=found / holders,
                baseline=wrongly_flagged / others,
                people=round(found * attack.people_per_scored / len(flags)),
            )
            # Counts of the others and the holders, times these, give a difference of two rates.
            weights = np.array([-1 / others, 1 / holders]) * len(flags)
            if flags.shape[-1] > 2:
                yield from _beyond_pattern(group, flags, weights, attack.least_room)
            else:
                interval = partial(_rate_difference, found, holders, wrongly_flagged, others)
                yield _Candidate(group, interval, flags[:, :, 1] @ weights, min(holders, others))


def _rate_difference(
    found: float, holders: int, wrongly_flagged: float, others: int, error_rate: float
) -> Estimate:
    """The true-positive rate minus the false-positive rate, from an exact interval for each."""
    true = clopper_pearson(found, holders, error_rate)
    false = clopper_pearson(wrongly_flagged, others, error_rate)
    return Estimate(true.estimate - false.estimate, true.low - false.high, true.high - false.low)


def _beyond_pattern(
    group: Group, flags: Reals, weights: Reals, least_room: float
) -> Iterator[_Candidate]:
    """The view `value` as (attack - pattern) / (1 - pattern), unless the pattern is perfect.

    Only the people about whom the attack and the pattern disagree add to its variance. The view
    `surest` has no such ratio: a strong pattern is nearly always right about those whom it is
    surest of, so the divisor would be tiny, and one lucky guess would look like a leak. There, each
    person's probability under the pattern takes the place of the share.
    """
    _, flagged, flagged_by_pattern, disputed = np.moveaxis(flags, -1, 0)
    pattern = float(flagged_by_pattern.mean(axis=0) @ weights)
    if pattern > 1 - 1e-9:
        return
    room = max(1 - pattern, least_room)
    gains = (flagged @ weights - pattern) / room
    standard_error = sqrt((disputed.sum(axis=0) + 1) @ weights**2) / len(flags) / room

    def interval(error_rate: float) -> Estimate:
        gain, half = float(gains.mean()), normal_half_width(error_rate) * standard_error
        return Estimate(gain, gain - half, gain + half)

    yield _Candidate(group, interval, gains, group.scored)


def _surest_candidates(attack: TalliedAttack) -> Iterator[_Candidate]:
    """The view `surest`, for each of the `SUREST_SHARES`."""
    by_trial = [surest_groups(bands) for bands in attack.tally.guesses]
    for row, share in enumerate(SUREST_SHARES):
        people, hits, chance_hits = np.reshape([groups[row] for groups in by_trial], (-1, 3)).T
        if (scored := round(people.sum())) < LEAST_PEOPLE:
            continue
        group = Group(
            view="surest",
            attack=attack.name,
            is_one_value="surest" not in attack.views_of_sets,
            share=share,
            scored=scored,
            right=float(hits.sum()) / scored,
            baseline=float(chance_hits.sum()) / scored,
            people=round(hits.mean() * attack.people_per_scored),
        )
        interval = partial(_precision_gain, group, attack.tally.is_cross_calibrated)
        gains = (hits - chance_hits) / people.clip(1) / headroom(group.baseline)
        yield _Candidate(group, interval, gains, scored)


def _precision_gain(group: Group, is_cross_calibrated: bool, error_rate: float) -> Estimate:
    """(precision - baseline) / headroom, for a group of `surest`.

    Where two halves calibrate each other, a chance pattern that both have is counted in both. That
    can double the variance, so the lower bound then lies √2 times as many standard errors away.
    The view `value` needs no such care, since its interval already adds up two margins.
    """
    hits = group.right * group.scored
    precision = clopper_pearson(hits, group.scored, error_rate)
    if is_cross_calibrated:
        stricter_rate = erfc(normal_half_width(error_rate))
        precision = replace(precision, low=clopper_pearson(hits, group.scored, stricter_rate).low)
    divisor = float(headroom(group.baseline))
    return Estimate(*((end - group.baseline) / divisor for end in astuple(precision)))


_CANDIDATES = {
    "average": _average_candidates,
    "value": _value_candidates,
    "surest": _surest_candidates,
}
