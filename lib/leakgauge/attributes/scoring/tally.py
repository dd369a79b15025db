"""Counting each method's guesses against the hidden labels. The counts of chunks add up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.labels.roles import Roles
from leakgauge.attributes.labels.split import has_label
from leakgauge.attributes.methods.ranking import MethodGuesses
from leakgauge.graph.chunks import Entries, Flags

Counts = NDArray[np.int64]

BAND_STARTS = (0, 1, 2, 5, 10, 20, 50, 100)  # of the ranges of numbers of friends, or behaviors
# Scores are counted in narrow steps of their log-odds.
SCORE_STEPS = 50  # in each unit of log-odds
LARGEST_STEP = 1_040  # either way, for a probability that is kept 1e-9 from 0 and 1


@dataclass(frozen=True, eq=False)
class Tally:
    """All the counts that one method's figures depend on.

    The comments name each array's axes. An axis `hit` has the users whose first guess is wrong, and
    then those for whom it is right. Only scored users are counted, unless a comment says otherwise.
    """

    predicted: int  # all users who were predicted for
    without_evidence: int  # those of them of whom the method knew nothing
    saturated: int  # those of them whose scores were all clipped
    informed: int  # scored users on whom the method had any evidence
    patterns: Counter[tuple[int, int, int]]  # by k, hits in k guesses, and number of true values
    by_guess: Counts  # the value that was guessed first, hit
    by_holder: Counts  # a value that the user has, hit
    by_friends: Counts  # band, hit, the baseline's hit
    by_behaviors: Counts  # band, hit, the baseline's hit
    by_score: Counts  # step, hit
    score_sums: NDArray[np.float64]  # step; this sums the scores in place of counting them
    predicted_by_score: Counts  # step; of all users who were predicted for

    @property
    def pairs(self) -> Counts:
        """Scored users by hit, and by the baseline's hit."""
        return np.asarray(self.by_friends.sum(axis=0))

    def __add__(self, other: Tally) -> Tally:
        return Tally(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


def add_tallies(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """Add up each attack's counts. An attack that only one side has keeps its own."""
    both = {name: first[name] + second[name] for name in first if name in second}
    return {**first, **second, **both}


def tally_chunk(
    commonest: int,
    guesses: Mapping[str, MethodGuesses],
    truth: Flags,
    roles: Roles,
    friends: Entries,
    behaviors: Entries,
) -> dict[str, Tally]:
    """Each method's tally for one chunk. The baseline guesses the value at position `commonest`."""
    is_scored = has_label(truth)
    scored = np.flatnonzero(is_scored[roles.is_predicted])
    bands = [
        np.digitize(links.row_counts()[is_scored], BAND_STARTS) - 1
        for links in (friends, behaviors)
    ]
    known = truth[is_scored], truth[is_scored, commonest]
    return {name: _tally(guessed, scored, *known, *bands) for name, guessed in guesses.items()}


def _tally(
    guessed: MethodGuesses,
    scored: NDArray[np.intp],
    truth: Flags,
    baseline_hit: Flags,
    friends: Counts,
    behaviors: Counts,
) -> Tally:
    hits = np.take_along_axis(truth, guessed.positions[scored], axis=1)
    hit, true_values = hits[:, 0], truth.sum(axis=1).tolist()
    holders, held_values = np.nonzero(truth)
    probability = guessed.scores[:, 0].clip(1e-9, 1 - 1e-9)
    steps = np.floor(SCORE_STEPS * np.log(probability / (1 - probability))).astype(int)
    steps, size = steps + LARGEST_STEP, 2 * LARGEST_STEP + 1
    return Tally(
        predicted=len(guessed.positions),
        without_evidence=int((~guessed.has_evidence).sum()),
        saturated=int(guessed.saturated.sum()),
        informed=int(guessed.has_evidence[scored].sum()),
        patterns=Counter(
            (k, *pair)
            for k, within in enumerate(hits.cumsum(axis=1).T.tolist(), 1)
            for pair in zip(within, true_values, strict=True)
        ),
        by_guess=_cross_table((truth.shape[1], 2), guessed.positions[scored, 0], hit),
        by_holder=_cross_table((truth.shape[1], 2), held_values, hit[holders]),
        by_friends=_cross_table((len(BAND_STARTS), 2, 2), friends, hit, baseline_hit),
        by_behaviors=_cross_table((len(BAND_STARTS), 2, 2), behaviors, hit, baseline_hit),
        by_score=_cross_table((size, 2), steps[scored], hit),
        score_sums=np.bincount(steps[scored], guessed.scores[scored, 0], size).astype(float),
        predicted_by_score=_cross_table((size,), steps),
    )


def _cross_table(shape: tuple[int, ...], *axes: NDArray[np.generic]) -> Counts:
    """Count the users in each cell, from each user's position on each axis."""
    cells = np.ravel_multi_index([axis.astype(np.intp) for axis in axes], shape)
    return np.bincount(cells, minlength=int(np.prod(shape))).reshape(shape)
