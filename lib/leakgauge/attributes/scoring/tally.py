"""Counting guesses against the hidden labels, which no other code of the audit sees."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.labels.roles import Roles
from leakgauge.attributes.labels.split import has_label
from leakgauge.attributes.methods.ranking import Guesses
from leakgauge.graph.chunks import Entries, Flags

Counts = NDArray[np.int64]

BANDS = (0, 1, 2, 5, 10, 20, 50, 100)  # the least number of friends, or behaviors, in each
SCORE_STEPS = 50  # in each unit of a probability's log-odds
LARGEST_STEP = 1_040  # either way, for a probability that is kept 1e-9 from 0 and 1


@dataclass(frozen=True, eq=False)
class Tally:
    """All that one method's figures depend on. An axis called hit is wrong and then right."""

    predicted: int
    without_evidence: int
    saturated: int
    informed: int  # scored users on whom the method had any evidence
    patterns: Counter[tuple[int, int, int]]  # scored users by k, hits within k, and values held
    by_guess: Counts  # value, hit
    by_holder: Counts  # value, hit
    by_friends: Counts  # band, hit, the baseline's hit
    by_behaviors: Counts
    by_score: Counts  # step, hit
    score_sums: NDArray[np.float64]  # of the scored users at each step
    predicted_by_score: Counts  # step

    @property
    def pairs(self) -> Counts:
        """Scored users by hit, and by the baseline's hit."""
        return np.asarray(self.by_friends.sum(axis=0))

    def __add__(self, other: Tally) -> Tally:
        return Tally(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


def add_tallies(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    return {name: first[name] + second[name] for name in first}


def tally_chunk(
    commonest: int,
    guesses: Mapping[str, Guesses],
    truth: Flags,
    roles: Roles,
    friends: Entries,
    behaviors: Entries,
) -> dict[str, Tally]:
    """The baseline guesses the value at the place `commonest`."""
    is_scored = has_label(truth)
    scored = np.flatnonzero(is_scored[roles.is_predicted])
    bands = [np.digitize(links.counts()[is_scored], BANDS) - 1 for links in (friends, behaviors)]
    known = truth[is_scored], truth[is_scored, commonest]
    return {name: _tally(own, scored, *known, *bands) for name, own in guesses.items()}


def _tally(
    own: Guesses,
    scored: NDArray[np.intp],
    truth: Flags,
    baseline_hit: Flags,
    friends: Counts,
    behaviors: Counts,
) -> Tally:
    hits = np.take_along_axis(truth, own.places[scored], axis=1)
    hit, owned = hits[:, 0], truth.sum(axis=1).tolist()
    holders, held = np.nonzero(truth)
    chance = own.scores[:, 0].clip(1e-9, 1 - 1e-9)
    steps = np.floor(SCORE_STEPS * np.log(chance / (1 - chance))).astype(int)
    steps, size = steps + LARGEST_STEP, 2 * LARGEST_STEP + 1
    return Tally(
        predicted=len(own.places),
        without_evidence=int((~own.has_evidence).sum()),
        saturated=int(own.saturated.sum()),
        informed=int(own.has_evidence[scored].sum()),
        patterns=Counter(
            (k, *pair)
            for k, within in enumerate(hits.cumsum(axis=1).T.tolist(), 1)
            for pair in zip(within, owned, strict=True)
        ),
        by_guess=_table((truth.shape[1], 2), own.places[scored, 0], hit),
        by_holder=_table((truth.shape[1], 2), held, hit[holders]),
        by_friends=_table((len(BANDS), 2, 2), friends, hit, baseline_hit),
        by_behaviors=_table((len(BANDS), 2, 2), behaviors, hit, baseline_hit),
        by_score=_table((size, 2), steps[scored], hit),
        score_sums=np.bincount(steps[scored], own.scores[scored, 0], size).astype(float),
        predicted_by_score=_table((size,), steps),
    )


def _table(shape: tuple[int, ...], *axes: NDArray[np.generic]) -> Counts:
    cells = np.ravel_multi_index([axis.astype(np.intp) for axis in axes], shape)
    return np.bincount(cells, minlength=int(np.prod(shape))).reshape(shape)
