"""From each view's labels and chances, spread over friends, to the stacked attack's scores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.split import shares_of
from leakgauge.attributes.stacked import FOLDS, HOPS
from leakgauge.attributes.stacked.combiner import Combiner, Evidence, fit_combiner
from leakgauge.attributes.stacked.content import Content
from leakgauge.attributes.stacked.descent import log_softmax
from leakgauge.attributes.stacked.profiles import Profiles, Sample
from leakgauge.engines.engine import Pieces
from leakgauge.graph.chunks import Dense, Entries, Flags, Floats, batches
from leakgauge.graph.product import mean_over_entries, multiply

if TYPE_CHECKING:
    from leakgauge.attributes.signals import Attacker

SHARED_PASS_CELLS = 25_000_000  # up to which all views go through one product, side by side
# The combiner learns from a sample of the training users, where these limits would be passed.
MAX_VALIDATION_CELLS = 1_000_000  # users times values
MAX_VALIDATION_USERS = 50_000
NUMBERS_PER_CELL = 32  # in the temporary arrays of scoring


@dataclass(frozen=True, eq=False)
class Validation:
    """Some training users, with their states in the view that hides their own fold."""

    ids: NDArray[np.intp]
    degrees: NDArray[np.intp]
    folds: NDArray[np.int8]
    held: Flags
    states: Floats  # users by hops by columns


@dataclass(frozen=True)
class Views:
    states: list[Dense]  # by hop; their last columns are the view that hides no label
    validation: list[Pieces[list[Validation]]]


@dataclass(frozen=True)
class Stacking:
    """What cross-validation chose."""

    c: float
    self_trained: bool
    crosses_values: bool
    features: int
    capped: bool  # some features or training users were left out of the content model
    converged: bool


@dataclass(frozen=True, eq=False)
class Scorer:
    combiner: Combiner
    blank: Floats  # the content model's chances for a user without features
    shares: Floats

    def __call__(self, friends: Entries, *states: Floats) -> Floats:
        degrees, last = friends.counts(), last_view(states, len(self.shares))
        parts = batches(len(degrees), NUMBERS_PER_CELL * len(self.shares))
        return np.vstack([self.residuals(degrees[at], [s[at] for s in last]) for at in parts])

    def residuals(self, degrees: NDArray[Any], states: Sequence[Floats]) -> Floats:
        """Probabilities less the shares; zero for a user whom no state sets apart from a blank."""
        is_informed = np.zeros(len(degrees), bool)
        for hop, state in enumerate(states):
            labels, chances = np.hsplit(state, 2)
            is_own = (np.abs(chances - self.blank) > 1e-5).any(axis=1) & (
                (degrees > 0) | (hop == 0)
            )
            is_informed |= is_own | labels.any(axis=1)
        residuals = self.combiner.probabilities(Evidence.of(degrees, states)) - self.shares
        return np.asarray(residuals * is_informed[:, None], np.float32)


@dataclass(frozen=True, eq=False)
class Stack:
    """Each user's probabilities less the values' shares, and what they were made from."""

    scores: Dense
    figures: Stacking
    profiles: Profiles
    content: Content
    views: Views
    scorer: Scorer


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


def spread_views(attacker: Attacker, profiles: Profiles, content: Content) -> Views:
    engine, training, shape = attacker.engine, attacker.training, attacker.links.shape
    friends, width = attacker.links.friends, 2 * len(training.values)
    chosen = _validation_users(attacker, profiles.sample)

    def pick(
        views: range, sample: Sample, friends: Entries, held: Flags, *states: Floats
    ) -> Iterator[tuple[int, Validation]]:
        rows = np.flatnonzero(np.isin(sample.span, chosen) & np.isin(sample.folds, views))
        ids, folds = rows + sample.span.start, sample.folds[rows]
        own = [s.reshape(len(s), len(views), width)[rows, folds - views.start] for s in states]
        yield 0, Validation(ids, friends.counts()[rows], folds, held[rows], np.stack(own, axis=1))

    together = FOLDS + 1 if shape.users * width * (FOLDS + 1) <= SHARED_PASS_CELLS else 1
    hop = partial(multiply, engine, friends, cut=shape.cut, width=together * width)
    inputs = profiles.sample, profiles.features, training.held, content.weights.whole()
    states: list[Dense] = []
    validation = []
    for first in range(0, FOLDS + 1, together):
        engine.tell(f"view {first + 1} of {FOLDS + 1}")
        engine.drop(*states)
        views = range(first, first + together)
        states = [engine.map(partial(_first_state, views), *inputs)]
        for _ in range(HOPS):
            states.append(hop([states[-1]], mean_over_entries, friends))
        if first < FOLDS:
            picking = partial(pick, views)
            validation.append(
                engine.send(picking, profiles.sample, friends, training.held, *states)
            )
    return Views(states, validation)


def _validation_users(attacker: Attacker, sample: Pieces[Sample]) -> NDArray[np.intp]:
    """The ids of those with the lowest draws."""
    training = attacker.training
    most = min(MAX_VALIDATION_USERS, MAX_VALIDATION_CELLS // len(training.values))

    def lowest(*parts: NDArray[np.float64]) -> NDArray[np.float64]:
        pairs = np.vstack(parts)
        return pairs[np.lexsort(pairs.T)[:most]]

    def candidates(sample: Sample, validates: Flags) -> NDArray[np.float64]:
        return lowest(np.column_stack([sample.span, sample.draws])[validates & (sample.folds >= 0)])

    return attacker.engine.reduce(candidates, lowest, sample, training.validates)[:, 0].astype(int)


def learn_combiner(attacker: Attacker, views: Views) -> Combiner:
    holders = np.array(attacker.training.holders) + 0.5
    base = (holders / holders.sum()).astype(np.float32)

    def fit(*mail: list[Validation]) -> Combiner:
        columns = zip(*(vars(part).values() for parts in mail for part in parts), strict=True)
        ids, *others = map(np.concatenate, columns)
        degrees, folds, held, states = (column[np.argsort(ids)] for column in others)
        return fit_combiner(Evidence.of(degrees, list(states.swapaxes(0, 1))), held, folds, base)

    return attacker.engine.ask(fit, *views.validation)[0]


def score(
    attacker: Attacker, profiles: Profiles, content: Content, views: Views, combiner: Combiner
) -> Stack:
    engine, shares = attacker.engine, np.array(attacker.training.shares, np.float32)
    intercepts = engine.ask(lambda weights: weights[-1:].copy(), content.weights)[-1]
    scorer = Scorer(combiner, np.exp(log_softmax(intercepts)), shares)
    scores = engine.map(scorer, attacker.links.friends, *views.states)
    if not attacker.settings.explain:
        engine.drop(*views.states)
    figures = Stacking(
        c=content.c,
        self_trained=content.self_trained,
        crosses_values=combiner.crossed > 0,
        features=len(profiles.items) + len(profiles.friends),
        capped=profiles.capped,
        converged=content.converged and combiner.converged,
    )
    return Stack(scores, figures, profiles, content, views, scorer)
