"""The three views of a secret that has two values, over one trial or several.

`tally_bits` reduces one attack's guesses in one trial to a small array, its tally. `assess_bits`
turns the tallies of all attacks and trials into a risk. The holders are the people with the rarer
value. A tally has these rows:

- `AVERAGE_ROW`: the people about whom neither the attack nor the baseline is right, only the
  baseline, only the attack, and both.
- `ABOVE_MEAN_ROW`, for the view `value` when the people with a score above the mean are flagged:
  the flagged holders, the flagged others, and then the holders and the others about whom the attack
  and the baseline disagree.
- `TOP_SCORES_ROW`, for `value` when as many people are flagged as there are holders: the flagged
  holders and the flagged others.
- `SUREST_ROWS`, one for each group of `surest`: its hits, the hits to expect by chance, and its
  people.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.risk.assessment import ENOUGH_HOLDERS, Assessment, Group
from leakgauge.risk.candidates import (
    SUREST_SHARES,
    Candidate,
    average_candidates,
    surest_candidate,
    value_candidates,
)
from leakgauge.risk.counting import headroom
from leakgauge.risk.judging import assess
from leakgauge.statistics import Estimate, normal_half_width, over_trials

Reals = NDArray[np.floating[Any]]

AVERAGE_ROW, ABOVE_MEAN_ROW, TOP_SCORES_ROW, SUREST_ROWS = 0, 1, 2, slice(3, None)
TALLY_SHAPE = (3 + len(SUREST_SHARES), 4)
SCORE_DIGITS = 9  # scores are rounded to these, so that rounding errors cannot break a tie


@dataclass(frozen=True, eq=False)
class Truth:
    """The true bits of the scored people. An entry is one person, or all who got the same score."""

    ones: Reals  # for each entry, how many of its people have the bit 1
    zeros: Reals
    # Each entry's probability of a 1 under a pattern that is known.
    pattern_probabilities: Reals | None = None
    is_about_ones: bool = False  # treat 1 as the rarer value, even if it is not

    @property
    def rare_bit(self) -> bool:
        return self.is_about_ones or bool(self.ones.sum() <= self.zeros.sum())

    @property
    def rare(self) -> Reals:
        return self.ones if self.rare_bit else self.zeros

    @property
    def common(self) -> Reals:
        return self.zeros if self.rare_bit else self.ones


def tally_bits(probabilities: NDArray[Any], guesses: NDArray[np.bool_], truth: Truth) -> Reals:
    """One trial's tally, from an attack's probability of a 1 and its guess for each entry.

    The probabilities need not be calibrated, since each is compared only with the others.
    """
    holders, others, people = truth.rare, truth.common, truth.ones + truth.zeros

    def of_rare_value(of_one: NDArray[Any]) -> Reals:
        return np.asarray(of_one if truth.rare_bit else 1 - of_one, float)

    def minus_mean(scores: Reals) -> Reals:
        return np.asarray(np.round(scores - people @ scores / people.sum(), SCORE_DIGITS))

    lifts = minus_mean(of_rare_value(probabilities))
    if truth.pattern_probabilities is None:
        baseline = np.full(len(holders), holders.sum() / people.sum())
        beyond_baseline = lifts
    else:
        baseline = of_rare_value(truth.pattern_probabilities)
        beyond_baseline = minus_mean(of_rare_value(probabilities) - baseline)
    tally = np.zeros(TALLY_SHAPE)

    # The column in which a holder counts. For anyone else, right and wrong are swapped.
    columns = 2 * (guesses == truth.rare_bit) + (baseline > 0.5)
    tally[AVERAGE_ROW] = np.bincount(columns, holders, 4) + np.bincount(3 - columns, others, 4)

    flagged = lifts > 0
    disputed = flagged != (minus_mean(baseline) > 0)
    tally[ABOVE_MEAN_ROW, :2] = holders @ flagged, others @ flagged
    tally[ABOVE_MEAN_ROW, 2:] = holders @ disputed, others @ disputed
    all_holders = np.array([holders.sum()])
    tally[TOP_SCORES_ROW, :2] = _sums_over_top(lifts, people, all_holders, holders, others)[0]

    guesses_rare = beyond_baseline > 0
    shares = np.where(guesses_rare, baseline, 1 - baseline)
    hits = np.where(guesses_rare, holders, others)
    gains = np.round(np.abs(beyond_baseline) / headroom(shares), SCORE_DIGITS)
    tally[SUREST_ROWS, :3] = tally_surest(gains, people, hits, shares)
    return tally


def tally_surest(gains: Reals, people: Reals, hits: Reals, shares: Reals) -> Reals:
    """The `SUREST_ROWS` of a tally, from one guess for each entry.

    The arguments say how sure that guess is, how many people it is about, for how many of them it
    is right, and for what share it would be right by chance.
    """
    sizes = np.maximum(1, np.rint(people.sum() * np.array(SUREST_SHARES)))
    return _sums_over_top(gains, people, sizes, hits, shares * people, people)


def _sums_over_top(scores: Reals, people: Reals, sizes: Reals, *amounts: Reals) -> Reals:
    """For each size (a row), each amount's sum over that many people with the highest scores.

    People who tie at the edge count in proportion.
    """
    ranks = np.unique(-scores, return_inverse=True)[1] + 1
    people_so_far = np.bincount(ranks, people).cumsum()
    return np.column_stack(
        [np.interp(sizes, people_so_far, np.bincount(ranks, amount).cumsum()) for amount in amounts]
    )


def assess_bits(
    tallies: Mapping[str, Reals],
    holders: float,
    others: float,
    rare_value: str,
    views: Collection[str],
    is_protected: bool = False,
    baseline: Reals | None = None,
    counts_people_per_trial: bool = True,
) -> Assessment:
    """The risk, from each attack's tallies, of which it has one for each trial.

    `baseline` is the tally of a pattern that the attacker is taken to know. The view `value` is the
    same for both values, so `is_protected` may be about either. With `counts_people_per_trial`, a
    person counts once in each trial towards the number of people that a pass needs in a group.
    """
    if not holders:
        return assess([], views)
    candidates = list(_candidates(tallies, holders, others, rare_value, baseline))
    if not counts_people_per_trial:
        first_trial = {attack: trials[:1] for attack, trials in tallies.items()}
        large_enough = {
            (candidate.group.view, candidate.group.share)
            for candidate in _candidates(first_trial, holders, others, rare_value, baseline)
            if candidate.has_enough_people
        }
        candidates = [
            replace(each, has_enough_people=(each.group.view, each.group.share) in large_enough)
            for each in candidates
        ]
    return assess(candidates, views, lambda group: is_protected and group.view == "value")


def _candidates(
    tallies: Mapping[str, Reals],
    holders: float,
    others: float,
    rare_value: str,
    baseline: Reals | None,
) -> Iterator[Candidate]:
    for attack, trials in tallies.items():
        yield from average_over_trials(attack, trials)
        yield from value_over_trials(attack, trials, holders, others, rare_value, baseline)
        yield from surest_over_trials(attack, trials)


def average_over_trials(attack: str, tallies: Reals) -> Iterator[Candidate]:
    """The candidate of the view `average`, from one attack's tally of each trial."""
    outcomes = tallies[:, AVERAGE_ROW]
    neither, baseline_only, attack_only, _ = outcomes.T
    pooled = outcomes.sum(axis=0).reshape(2, 2)
    for candidate in average_candidates(attack, pooled, 1 / len(tallies), least_people=1):
        yield _widened(candidate, 1 - (neither + baseline_only) / (neither + attack_only))


def value_over_trials(
    attack: str, tallies: Reals, holders: float, others: float, value: str, baseline: Reals | None
) -> Iterator[Candidate]:
    """The candidates of the view `value`: one for each rule by which people are flagged."""
    if baseline is not None:
        yield from _value_beyond_pattern(
            attack, tallies[:, ABOVE_MEAN_ROW], baseline[ABOVE_MEAN_ROW], holders, others, value
        )
        return
    trials = len(tallies)
    for flagged in (tallies[:, ABOVE_MEAN_ROW], tallies[:, TOP_SCORES_ROW]):
        true_positives, false_positives = flagged.sum(axis=0)[:2]
        flags = [
            [others * trials - false_positives, false_positives],
            [holders * trials - true_positives, true_positives],
        ]
        for candidate in value_candidates(attack, np.array([flags]), [value], 1 / trials):
            yield _widened(candidate, flagged[:, 0] / holders - flagged[:, 1] / others)


def surest_over_trials(attack: str, tallies: Reals) -> Iterator[Candidate]:
    """The candidates of the view `surest`: one for each of its groups."""
    pooled = tallies.sum(axis=0)
    for row, share in enumerate(SUREST_SHARES, SUREST_ROWS.start):
        hits, chance_hits, scored = tallies[:, row, :3].T
        gains = (hits - chance_hits) / scored / headroom(chance_hits.sum() / scored.sum())
        for candidate in surest_candidate(attack, share, pooled[row, :3], 1 / len(tallies)):
            yield _widened(candidate, gains)


def _value_beyond_pattern(
    attack: str, flagged: Reals, pattern_flagged: Reals, holders: float, others: float, value: str
) -> Iterator[Candidate]:
    """The view `value` as (attack - pattern) / (1 - pattern), unless the pattern is perfect.

    Only the people about whom the attack and the pattern disagree add to its variance.
    """
    weights, trials = np.array([1 / holders, -1 / others]), len(flagged)
    pattern = float(pattern_flagged[:2] @ weights)
    if pattern > 1 - 1e-9:
        return
    gains = (flagged[:, :2] @ weights - pattern) / (1 - pattern)
    disputed = flagged[:, 2:].sum(axis=0)
    standard_error = sqrt((disputed + 1) @ weights**2) / trials / (1 - pattern)

    def interval(error_rate: float) -> Estimate:
        gain, half = float(gains.mean()), normal_half_width(error_rate) * standard_error
        return Estimate(gain, gain - half, gain + half)

    true_positives, false_positives = flagged[:, :2].mean(axis=0).tolist()
    group = Group(
        view="value",
        attack=attack,
        value=value,
        scored=round(holders * trials),
        right=true_positives / holders,
        baseline=false_positives / others,
        people=round(true_positives),
    )
    yield _widened(Candidate(group, interval, group.scored >= ENOUGH_HOLDERS), gains)


def _widened(pooled: Candidate, per_trial: Reals) -> Candidate:
    """The candidate with an interval that also allows for how much its trials differ."""

    def interval(error_rate: float) -> Estimate:
        return over_trials(pooled.interval(error_rate), per_trial, error_rate)

    return replace(pooled, interval=interval)
