"""The three views of a secret that has two values, over one trial or several.

A trial's tally is a small array, whose rows are:

- for `average`, the people whom neither the attack nor the baseline gets right, the baseline
  alone, the attack alone, and both;
- for each of the two cuts of `value`, the flagged holders of the rarer value, the flagged others,
  and the holders and the others on whom the attack and the baseline disagree;
- for each group of `surest`, its hits, its baseline's hits, and its people.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import sqrt
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.risk.candidates import (
    ENOUGH_HOLDERS,
    SUREST_SHARES,
    Candidate,
    Group,
    average_candidates,
    surest_candidate,
    value_candidates,
)
from leakgauge.risk.counting import room_above
from leakgauge.risk.judging import Assessment, assess
from leakgauge.statistics import Estimate, over_trials

Reals = NDArray[np.floating[Any]]

TALLY_SHAPE = (3 + len(SUREST_SHARES), 4)
DIGITS = 9  # of a lift; people whose lifts differ by less are tied


@dataclass(frozen=True, eq=False)
class Truth:
    """The scored people. An entry is one person, or all who got the same score."""

    ones: Reals
    zeros: Reals
    known: Reals | None = None  # the chance of a one without the release, if it differs by person
    is_about_ones: bool = False  # they are taken for the rarer value, even if they are not

    @property
    def rare_bit(self) -> bool:
        return self.is_about_ones or bool(self.ones.sum() <= self.zeros.sum())

    @property
    def rare(self) -> Reals:
        return self.ones if self.rare_bit else self.zeros

    @property
    def common(self) -> Reals:
        return self.zeros if self.rare_bit else self.ones


def tally_bits(chances: NDArray[Any], guesses: NDArray[np.bool_], truth: Truth) -> Reals:
    """Count an attack's chance of a one, and its guess, for each entry of the truth.

    The chances need not be calibrated. `value` flags those above their own mean, and then as many
    people as hold the rarer value.
    """
    rare, common, people = truth.rare, truth.common, truth.ones + truth.zeros

    def of_rare(of_one: NDArray[Any]) -> Reals:
        return np.asarray(of_one if truth.rare_bit else 1 - of_one, float)

    def above_mean(scores: Reals) -> Reals:
        return np.asarray(np.round(scores - people @ scores / people.sum(), DIGITS))

    lifts, known = above_mean(of_rare(chances)), np.full(len(rare), rare.sum() / people.sum())
    news = lifts
    if truth.known is not None:
        known = of_rare(truth.known)
        news = above_mean(of_rare(chances) - known)
    tally = np.zeros(TALLY_SHAPE)
    pairs = 2 * (guesses == truth.rare_bit) + (known > 0.5)
    tally[0] = np.bincount(pairs, rare, 4) + np.bincount(3 - pairs, common, 4)

    flagged = lifts > 0
    disputed = flagged != (above_mean(known) > 0)
    tally[1] = rare @ flagged, common @ flagged, rare @ disputed, common @ disputed
    tally[2, :2] = _sums_of_first(lifts, people, np.array([rare.sum()]), rare, common)[0]

    shares = np.where(news > 0, known, 1 - known)
    hits = np.where(news > 0, rare, common)
    gains = np.round(np.abs(news) / room_above(shares), DIGITS)
    tally[3:, :3] = tally_surest(gains, people, hits, shares)
    return tally


def tally_surest(gains: Reals, people: Reals, hits: Reals, shares: Reals) -> Reals:
    """From each entry's surest guess: how sure it is, its hits, and its chance by guessing."""
    sizes = np.maximum(1, np.rint(people.sum() * np.array(SUREST_SHARES)))
    return _sums_of_first(gains, people, sizes, hits, shares * people, people)


def _sums_of_first(ranks: Reals, people: Reals, sizes: Reals, *amounts: Reals) -> Reals:
    """Each amount's sum over the highest so many people. Those who tie count in proportion."""
    steps = np.unique(-ranks, return_inverse=True)[1] + 1
    running = [np.bincount(steps, own).cumsum() for own in (people, *amounts)]
    return np.column_stack([np.interp(sizes, running[0], own) for own in running[1:]])


def assess_bits(
    tallies: Mapping[str, Reals],
    holders: float,
    others: float,
    rare_value: str,
    views: Collection[str],
    is_protected: bool = False,
    baseline: Reals | None = None,
    counts_repeats: bool = True,
) -> Assessment:
    """From each attack's tallies, one a trial. `baseline` is the tally of a pattern that is known.

    The people are given and the trials are the repeats, so an interval is the wider of the pooled
    one and Student's. `value` is the same for both values, so protecting either protects it.
    With `counts_repeats`, a person counts once a trial towards a group's being large enough.
    """
    found = list(_candidates(tallies, holders, others, rare_value, baseline)) if holders else []
    if not counts_repeats and holders:
        first = {attack: own[:1] for attack, own in tallies.items()}
        once = _candidates(first, holders, others, rare_value, baseline)
        large = {(own.group.view, own.group.share) for own in once if own.is_large}
        found = [replace(own, is_large=(own.group.view, own.group.share) in large) for own in found]
    return assess(found, views, lambda group: is_protected and group.view == "value")


def _candidates(
    tallies: Mapping[str, Reals],
    holders: float,
    others: float,
    rare_value: str,
    baseline: Reals | None,
) -> Iterator[Candidate]:
    for attack, own in tallies.items():
        yield from in_average(attack, own)
        yield from in_value(attack, own, holders, others, rare_value, baseline)
        yield from in_surest(attack, own)


def in_average(attack: str, tallies: Reals) -> Iterator[Candidate]:
    pairs = tallies[:, 0]
    misses, baseline_misses = pairs[:, :2].sum(axis=1), pairs[:, ::2].sum(axis=1)
    pooled = pairs.sum(axis=0).reshape(2, 2)
    for candidate in average_candidates(attack, pooled, 1 / len(tallies), least=1):
        yield _over_trials(candidate, 1 - misses / baseline_misses)


def in_value(
    attack: str, tallies: Reals, holders: float, others: float, value: str, baseline: Reals | None
) -> Iterator[Candidate]:
    if baseline is not None:
        yield from _beyond_pattern(attack, tallies[:, 1], baseline[1], holders, others, value)
        return
    trials = len(tallies)
    for cut in (tallies[:, 1], tallies[:, 2]):
        found, accused = cut.sum(axis=0)[:2]
        flags = [[others * trials - accused, accused], [holders * trials - found, found]]
        for candidate in value_candidates(attack, np.array([flags]), [value], 1 / trials):
            yield _over_trials(candidate, cut[:, 0] / holders - cut[:, 1] / others)


def in_surest(attack: str, tallies: Reals) -> Iterator[Candidate]:
    pooled = tallies.sum(axis=0)
    for at, share in enumerate(SUREST_SHARES, 3):
        hits, shares, scored = tallies[:, at, :3].T
        gains = (hits - shares) / scored / room_above(shares.sum() / scored.sum())
        for candidate in surest_candidate(attack, share, pooled[at, :3], 1 / len(tallies)):
            yield _over_trials(candidate, gains)


def _beyond_pattern(
    attack: str, flags: Reals, baseline: Reals, holders: float, others: float, value: str
) -> Iterator[Candidate]:
    """`value` as a share of what the pattern leaves. Only people on whom they disagree vary."""
    weights, trials = np.array([1 / holders, -1 / others]), len(flags)
    known = float(baseline[:2] @ weights)
    if known > 1 - 1e-9:
        return
    gains = (flags[:, :2] @ weights - known) / (1 - known)
    deviation = sqrt((flags[:, 2:].sum(axis=0) + 1) @ weights**2) / trials / (1 - known)

    def interval(error: float) -> Estimate:
        gain, half = float(gains.mean()), -NormalDist().inv_cdf(error / 2) * deviation
        return Estimate(gain, gain - half, gain + half)

    found, accused = flags[:, :2].mean(axis=0).tolist()
    group = Group(
        view="value",
        attack=attack,
        value=value,
        scored=round(holders * trials),
        right=found / holders,
        baseline=accused / others,
        people=round(found),
    )
    yield _over_trials(Candidate(group, interval, group.scored >= ENOUGH_HOLDERS), gains)


def _over_trials(candidate: Candidate, figures: Reals) -> Candidate:
    return replace(candidate, interval=partial(_widened, candidate.interval, figures))


def _widened(pooled: Callable[[float], Estimate], figures: Reals, error: float) -> Estimate:
    return over_trials(pooled(error), figures, error)
