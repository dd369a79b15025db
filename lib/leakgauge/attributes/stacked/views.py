"""Each view's labels and chances, spread over friends."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.labels.split import shares_of
from leakgauge.attributes.stacked import FOLDS, HOPS, smoothing
from leakgauge.attributes.stacked.content import Content
from leakgauge.attributes.stacked.context import Context, Facts
from leakgauge.attributes.stacked.descent import log_softmax
from leakgauge.attributes.stacked.features import Features, Sample
from leakgauge.engines.engine import Pieces
from leakgauge.graph.chunks import Dense, Entries, Flags, Floats
from leakgauge.graph.product import mean_over_entries, multiply

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import Attacker

SHARED_PASS_CELLS = 25_000_000  # up to which all views go through one product, side by side
# The combiner learns from a sample of the training users, where these limits would be passed.
MAX_VALIDATION_CELLS = 1_000_000  # users times values
MAX_VALIDATION_USERS = 50_000


@dataclass(frozen=True, eq=False)
class Validation:
    """Some training users, with their states in the view that hides their own fold."""

    ids: NDArray[np.intp]
    degrees: NDArray[np.intp]
    views: NDArray[np.int8]
    folds: NDArray[np.int8]  # for cross-validation; the same, unless these users are a sample
    labels: NDArray[Any]
    features: Any
    facts: Facts
    states: list[Floats]

    def __getitem__(self, rows: NDArray[np.intp]) -> Validation:
        *columns, states = vars(self).values()
        return Validation(*(own[rows] for own in columns), states=[own[rows] for own in states])  # type: ignore[misc]

    @classmethod
    def joined(cls, mail: Sequence[list[Validation]]) -> Validation:
        """In the order of their ids."""
        from scipy import sparse

        parts = (vars(part).values() for own in mail for part in own)
        ids, degrees, views, folds, labels, features, facts, states = zip(*parts, strict=True)
        whole = cls(
            np.concatenate(ids),
            np.concatenate(degrees),
            np.concatenate(views),
            np.concatenate(folds),
            np.concatenate(labels),
            sparse.vstack(features, "csr"),
            Facts(*map(np.concatenate, zip(*(vars(own).values() for own in facts), strict=True))),
            list(map(np.concatenate, zip(*states, strict=True))),
        )
        return whole[np.argsort(whole.ids)]


@dataclass(frozen=True)
class Views:
    """The states are the users' own, each hop's, any of each direction, and any smoothed one."""

    states: list[Dense]  # their last columns are the view that hides no label
    validation: list[Pieces[list[Validation]]]


def last_view(states: Sequence[Floats], values: int) -> list[Floats]:
    return [state[:, -2 * values :] for state in states]


def _first_state(
    views: range, sample: Sample, features: Any, held: Flags, weights: list[Floats]
) -> Floats:
    """What each view passes along edges: its labels; and its labels or else the model's chances."""
    shares, columns = shares_of(held), []
    for view in views:
        is_known = ((sample.folds >= 0) & (sample.folds != view))[:, None]
        chances = np.exp(log_softmax(features @ weights[view]))
        columns += [shares * is_known, np.where(is_known, shares, chances)]
    return np.hstack(columns)


def spread_views(
    attacker: Attacker, features: Features, content: Content, context: Context
) -> Views:
    engine, training, links = attacker.engine, attacker.training, attacker.links
    width = 2 * len(training.values)
    most = min(MAX_VALIDATION_USERS, MAX_VALIDATION_CELLS // len(training.values))
    chosen, last_fold = _validation_users(attacker, features.sample, most)

    def pick(
        views: range,
        sample: Sample,
        rows: Any,
        labels: NDArray[Any],
        friends: Entries,
        facts: Facts,
        *states: Floats,
    ) -> Iterator[tuple[int, Validation]]:
        at = np.flatnonzero(np.isin(sample.span, chosen) & np.isin(sample.folds, views))
        ids, degrees, hidden = at + sample.span.start, friends.counts()[at], sample.folds[at]
        folds = hidden if len(chosen) < most else (ids % FOLDS).astype(np.int8)
        own = [s.reshape(len(s), len(views), width)[at, hidden - views.start] for s in states]
        yield 0, Validation(ids, degrees, hidden, folds, labels[at], rows[at], facts[at], own)

    is_small = links.shape.users * width * (FOLDS + 1) <= SHARED_PASS_CELLS
    together = FOLDS + 1 if is_small else 1

    def hop(entries: Pieces[Entries], state: Dense) -> Dense:
        sizes: dict[str, Any] = {"cut": links.shape.cut, "width": together * width}
        return multiply(engine, entries, [state], mean_over_entries, entries, **sizes)

    inputs = features.sample, features.rows, training.labels
    states: list[Dense] = []
    validation = []
    firsts = [0] if is_small else [*range(last_fold + 1), FOLDS]
    for done, first in enumerate(firsts):
        engine.tell(f"pass {done + 1} of {len(firsts)}")
        engine.drop(*states)
        views = range(first, first + together)
        states = [engine.map(partial(_first_state, views), *inputs, content.weights.whole())]
        for _ in range(HOPS):
            states.append(hop(links.friends, states[-1]))
        states += [hop(own, states[0]) for own in (links.follows, links.followers) if own]
        if is_small and smoothing.fits_one_task(links, together * width):
            states.append(smoothing.smooth(engine, links, states[0]))
        if first < FOLDS:
            picked = links.friends, context.facts, *states
            validation.append(engine.send(partial(pick, views), *inputs, *picked))
    return Views(states, validation)


def _validation_users(
    attacker: Attacker, sample: Pieces[Sample], most: int
) -> tuple[NDArray[np.intp], int]:
    """Their ids, and the last of their folds.

    Each fold costs a pass over the graph, so a fold is used up before the next is drawn from.
    """

    def lowest(*parts: NDArray[np.float64]) -> NDArray[np.float64]:
        rows = np.vstack(parts)
        return rows[np.lexsort(rows.T)[:most]]

    def candidates(sample: Sample, validates: Flags) -> NDArray[np.float64]:
        rows = np.column_stack([sample.span, sample.draws, sample.folds])
        return lowest(rows[validates & (sample.folds >= 0)])

    chosen = attacker.engine.reduce(candidates, lowest, sample, attacker.training.validates)
    return chosen[:, 0].astype(int), int(chosen[:, 2].max(initial=0))
