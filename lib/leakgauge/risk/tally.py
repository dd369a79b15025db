"""Counting an attack's right and wrong guesses: the one tally behind the three views.

A value's *share* is the fraction of people who hold it. A person's *lift* for a value is their
probability of holding it, minus its share. A lift divided by `headroom` is a *gain*, which says
how sure a guess is. The attack guesses in a different way for each view:

- `average`: it names each person's likeliest value.
- `value`: it flags each person whose lift for the value is positive. With calibrated
  probabilities, no other rule gives a higher true-positive rate minus false-positive rate.
- `surest`: it names each person's value of largest gain, and ranks the people by that gain.

`tally_lifts` counts calibrated lifts, one part of the data at a time, and `calibrate_halves` makes
such lifts from scores that are no probabilities. `tally_scores` counts scores as they are, of all
people at once. Both ways give a `Tally`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leakgauge.arrays import Flags, Reals

SUREST_SHARES = (0.01, 0.05, 0.2)  # of the scored people; each is a group of the view `surest`
LEAST_HEADROOM = 0.5
SCORE_DIGITS = 9  # scores are rounded to these, so that rounding errors cannot break a tie
BINS_PER_LOG_ODDS = 50
MIDDLE_BIN = 700  # leaves enough bins on either side for gains from 1e-6 to 1 - 1e-6
# Each step of a fitted function is pulled towards no lift, as if it also had this many average
# people. Otherwise a step of one or two lucky people would count as the surest.
SHRINKAGE_PEOPLE = 2

_ARRAYS = ("outcomes", "flags", "guesses")


@dataclass(frozen=True, eq=False, kw_only=True)
class Tally:
    """All the counts that one attack's risk depends on.

    The first axis of each array is the trial. A view whose array is left out gets no figure. Counts
    may be fractions, since people who tie count in proportion, as if they were drawn by lot.
    """

    # For `average`: people by [trial, whether the attack is right, whether the baseline is].
    outcomes: NDArray[Any] = field(default_factory=lambda: np.zeros((0, 2, 2)))
    # For `value`: people by [trial, value, rule for flagging, whether they hold the value, kind].
    # The kinds are everyone and those whom the attack flags. Where the baseline is a pattern, there
    # are two more: those whom the pattern flags, and those whom just one of the two flags.
    flags: NDArray[Any] = field(default_factory=lambda: np.zeros((0, 0, 0, 2, 2)))
    # For `surest`: sums by [trial, band of people from the surest down, kind]. The kinds are the
    # people, the right guesses about them, and the right guesses to expect by chance.
    guesses: NDArray[Any] = field(default_factory=lambda: np.zeros((0, 1, 3)))
    is_cross_calibrated: bool = False  # each half of the people was calibrated on the other half

    def __add__(self, other: Tally) -> Tally:
        """The tally of two parts of the data together."""
        return _combined([self, other], lambda arrays: arrays[0] + arrays[1])

    @staticmethod
    def of_trials(trials: Sequence[Tally]) -> Tally:
        """One tally that holds all these trials, which are about the same people."""
        return _combined(trials, np.concatenate)

    @staticmethod
    def mean_of(draws: Sequence[Tally]) -> Tally:
        """One trial that is the mean of several draws of the noise."""
        return _combined(draws, lambda arrays: np.mean(arrays, axis=0))

    def to_record(self) -> dict[str, Any]:
        """The tally in a form that JSON can hold."""
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        lists = {name: array.tolist() for name, array in arrays.items() if array.size}
        return {**lists, "is_cross_calibrated": self.is_cross_calibrated}

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> Tally:
        arrays = {name: np.array(record[name]) for name in _ARRAYS if name in record}
        return Tally(**arrays, is_cross_calibrated=record["is_cross_calibrated"])


def _combined(tallies: Sequence[Tally], combine: Callable[[list[Any]], Any]) -> Tally:
    arrays = {name: combine([getattr(tally, name) for tally in tallies]) for name in _ARRAYS}
    return replace(tallies[0], **arrays)


def headroom(shares: Any) -> Any:
    """By how much a guess could beat these shares, which is the divisor in the view `surest`.

    The floor keeps "surely not among the 3% with the rare value" from counting as a full leak.
    """
    return np.maximum(1 - shares, LEAST_HEADROOM)


def calibrate_halves(scores: NDArray[Any], truth: Flags, halves: Flags) -> Callable[..., Reals]:
    """A function that turns anyone's `scores` and `halves` into their lifts.

    The people are cut into two halves, and each half's scores are converted by isotonic regressions
    that were fitted on the other half. So nobody's true value affects their own lift.

    Scores, truth and lifts are matrices of people by values. `halves` has each person's half.
    """
    fitted_on_other_half = [
        [_fit_steps(*of_value) for of_value in zip(scores[rows].T, truth[rows].T, strict=True)]
        for rows in (halves, ~halves)
    ]

    def lifts_of(scores: NDArray[Any], halves: Flags) -> Reals:
        lifts = np.zeros(scores.shape)
        for half, by_value in enumerate(fitted_on_other_half):
            rows = np.flatnonzero(halves == half)
            for value, (edges, steps) in enumerate(by_value):
                lifts[rows, value] = steps[np.searchsorted(edges, scores[rows, value])]
        return lifts

    return lifts_of


def _fit_steps(scores: NDArray[Any], holds: Flags) -> tuple[Reals, Reals]:
    """One value's monotone step function: the scores between its steps, and each step's lift.

    It may fall, since an attack that is reliably wrong leaks too.
    """
    from scipy.optimize import isotonic_regression

    if not holds.any():
        return np.zeros(0), np.zeros(1)
    distinct, positions, people = np.unique(scores, return_inverse=True, return_counts=True)
    extra_holders = np.bincount(positions, holds) - people * holds.mean()
    mean_ranks = np.cumsum(people) - people / 2
    is_rising = bool(extra_holders @ mean_ranks >= 0)
    fit = isotonic_regression(extra_holders / people, weights=people, increasing=is_rising)
    starts = fit.blocks[:-1]
    edges = (distinct[starts[1:] - 1].astype(float) + distinct[starts[1:]]) / 2
    shrunk = fit.x[starts] * fit.weights / (fit.weights + SHRINKAGE_PEOPLE)
    return edges, np.round(shrunk, 12)


def tally_lifts(
    lifts: NDArray[Any],
    truth: Flags,
    shares: NDArray[Any],
    is_cross_calibrated: bool = False,
) -> Tally:
    """The views `value` and `surest` for one part of the data. The parts' tallies can be added.

    The lifts and the truth are matrices of people by values, and a person may hold several values.
    """
    flagged, gains = lifts > 0, lifts / headroom(shares)
    holders, found = truth.sum(axis=0), (truth & flagged).sum(axis=0)
    people, guesses = np.arange(len(gains)), gains.argmax(axis=1)
    by_value = (holders, found, len(truth) - holders, flagged.sum(axis=0) - found)
    return Tally(
        flags=flag_counts(*(counts[:, None] for counts in by_value)),
        guesses=binned_guesses(gains[people, guesses], truth[people, guesses], shares[guesses]),
        is_cross_calibrated=is_cross_calibrated,
    )


def flag_counts(
    holders: ArrayLike, found: ArrayLike, others: ArrayLike, wrongly_flagged: ArrayLike
) -> Reals:
    """`Tally.flags` for one trial. The counts are broadcast to a matrix of values by rules."""
    counts = np.broadcast_arrays(*map(np.atleast_2d, (others, wrongly_flagged, holders, found)))
    return np.stack(counts, axis=-1).reshape(1, *counts[0].shape, 2, 2).astype(float)


def binned_guesses(gains: NDArray[Any], hits: Flags, shares: NDArray[Any]) -> Reals:
    """`Tally.guesses` for one trial, from each person's one guess.

    The arguments are its gain, whether it is right, and the share of the guessed value. The bands
    are narrow, fixed bins of the gain, so that parts can be added and nobody sorts all people.
    """
    clipped = gains.astype(float).clip(1e-6, 1 - 1e-6)
    bins = MIDDLE_BIN - np.rint(BINS_PER_LOG_ODDS * np.log(clipped / (1 - clipped))).astype(int)
    sums = [np.bincount(bins, weights, 2 * MIDDLE_BIN + 1) for weights in (None, hits, shares)]
    return np.column_stack(sums).astype(float)[None]


@dataclass(frozen=True, eq=False)
class TrueValues:
    """The secrets of the scored people. A row is one person, or all who get the same scores."""

    counts: NDArray[Any]  # how many people of each row hold each value (column)
    judged: Sequence[int]  # the columns that the view `value` is about, each against all the rest
    # Each row's probability of each value under a pattern that the attacker is taken to know. It
    # is then the baseline, in place of the values' shares.
    pattern: Reals | None = None

    @staticmethod
    def of_bits(ones: ArrayLike, zeros: ArrayLike, pattern: Reals | None = None) -> TrueValues:
        """A secret whose columns are the bits 0 and 1. `pattern` has the probabilities of a 1.

        Only the rarer bit is judged (1 in a tie), since `value` has the same figure for both.
        """
        counts = np.array([zeros, ones], float).T
        rarer = int(counts[:, 1].sum() <= counts[:, 0].sum())
        return TrueValues(counts, [rarer], None if pattern is None else _by_value(pattern))

    @cached_property
    def totals(self) -> NDArray[Any]:
        """How many people hold each value."""
        return np.asarray(self.counts.sum(axis=0))

    @cached_property
    def people(self) -> Reals:
        """How many people each row stands for."""
        return np.asarray(self.counts.sum(axis=1), float)


def _by_value(scores: NDArray[Any]) -> Reals:
    """A matrix of rows by values, where a vector stands for the probabilities of the bit 1."""
    scores = np.asarray(scores, float)
    return np.array([1 - scores, scores]).T if scores.ndim == 1 else scores


def tally_scores(
    scores: NDArray[Any], truth: TrueValues, guesses: NDArray[Any] | None = None
) -> Tally:
    """All three views for one trial, from an attack's probability of each value for each row.

    For bits, the probabilities of a 1 are enough. `guesses` has the attack's best guess for each
    row, as a column or a bit; by default it is the value with the highest score.

    No score is calibrated on the truth, since that would teach the attacker which kinds of people
    have the secret. Each is only compared with the others: a lift is taken from the mean score.
    """
    scores, counts, totals = _by_value(scores), truth.counts, truth.totals
    rows, people = np.arange(len(counts)), truth.people
    baseline = truth.pattern
    if baseline is None:
        baseline = np.broadcast_to(totals / totals.sum(), counts.shape)
    commonest_first = np.argsort(-totals, kind="stable")

    def best_value(figures: Reals) -> NDArray[np.intp]:
        return np.asarray(commonest_first[figures[:, commonest_first].argmax(axis=1)])

    best_guesses = scores.argmax(axis=1) if guesses is None else guesses.astype(np.intp)
    gains = np.round(_minus_mean(scores - baseline, people) / headroom(baseline), SCORE_DIGITS)
    surest = rows, best_value(gains)
    bands = _surest_bands(gains[surest], people, counts[surest], baseline[surest])
    # If everyone has the same value there is nothing to find out, and so nothing to judge.
    has_secret = np.count_nonzero(totals) > 1
    return Tally(
        outcomes=_outcomes(truth, best_guesses, best_value(baseline))[None],
        flags=_flags(scores, truth),
        guesses=bands[None] * has_secret,
    )


def _minus_mean(scores: Reals, people: Reals) -> Reals:
    return np.asarray(scores - people @ scores / people.sum())


def _outcomes(truth: TrueValues, guesses: NDArray[Any], baseline_guesses: NDArray[Any]) -> Reals:
    rows = np.arange(len(guesses))
    hits, baseline_hits = truth.counts[rows, guesses], truth.counts[rows, baseline_guesses]
    agree = guesses == baseline_guesses
    neither = (truth.people - hits - baseline_hits * ~agree).clip(0).sum()
    return np.array([[neither, baseline_hits @ ~agree], [hits @ ~agree, hits @ agree]], float)


def _flags(scores: Reals, truth: TrueValues) -> Reals:
    """`Tally.flags` for scores that may not be calibrated, so that the best threshold is unknown.

    Two rules are tried. One flags the scores above the mean, and the other the highest scores, as
    many as there are holders. Against a pattern only the first is used, by attack and pattern
    alike, so that the two can be compared person by person.
    """
    columns, people = list(truth.judged), truth.people

    def lifts_of(probabilities: Reals) -> Reals:
        return np.round(_minus_mean(probabilities[:, columns], people), SCORE_DIGITS)

    lifts, holders = lifts_of(scores), truth.counts[:, columns]
    others, flagged = people[:, None] - holders, lifts > 0
    if truth.pattern is not None:
        by_pattern = lifts_of(truth.pattern) > 0
        kinds = (True, flagged, by_pattern, flagged != by_pattern)
        sums = [[(side * kind).sum(axis=0) for kind in kinds] for side in (others, holders)]
        return np.moveaxis(np.array(sums, float), -1, 0)[None, :, None]

    found_at_top = [
        _sums_over_top(_bands(lift, people, held), held.sum(keepdims=True))[0, 1]
        for lift, held in zip(lifts.T, holders.T, strict=True)
    ]
    all_holders = holders.sum(axis=0)
    return flag_counts(
        holders=all_holders[:, None],
        found=np.column_stack([(holders * flagged).sum(axis=0), found_at_top]),
        others=others.sum(axis=0)[:, None],
        wrongly_flagged=np.column_stack(
            [(others * flagged).sum(axis=0), all_holders - found_at_top]
        ),
    )


def _surest_bands(gains: Reals, people: Reals, hits: Reals, shares: Reals) -> Reals:
    """Bands that end just where the groups of `surest` do, which keeps a trial's tally small."""
    bands = _bands(gains, people, hits, shares * people)
    return np.diff(np.vstack([np.zeros(3), surest_groups(bands), bands.sum(axis=0)]), axis=0)


def surest_groups(bands: Reals) -> Reals:
    """From one trial of `Tally.guesses`, the same three sums for each of the `SUREST_SHARES`."""
    people = round(bands[:, 0].sum())
    return _sums_over_top(bands, np.maximum(1, np.rint(people * np.array(SUREST_SHARES))))


def _bands(scores: Reals, people: Reals, *amounts: Reals) -> Reals:
    """A row for each distinct score, the highest first: its people, and each amount's sum."""
    ranks = np.unique(-scores, return_inverse=True)[1]
    return np.column_stack([np.bincount(ranks, amount) for amount in (people, *amounts)])


def _sums_over_top(bands: Reals, sizes: Reals) -> Reals:
    """For each size (a row), the sums over that many people of the first bands.

    A band's first column counts its people. The band at the edge counts in proportion.
    """
    so_far = np.vstack([np.zeros(bands.shape[1]), bands.cumsum(axis=0)]).T
    return np.column_stack([np.interp(sizes, so_far[0], amount) for amount in so_far])
