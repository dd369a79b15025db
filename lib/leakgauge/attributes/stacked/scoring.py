"""Fitting the stacked attack's last models on the views, and scoring every user with them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.stacked import FOLDS, HOPS
from leakgauge.attributes.stacked.content import Content
from leakgauge.attributes.stacked.context import Context, Facts
from leakgauge.attributes.stacked.descent import log_softmax
from leakgauge.attributes.stacked.evidence import Evidence
from leakgauge.attributes.stacked.features import Features
from leakgauge.attributes.stacked.lookups import Lookup
from leakgauge.attributes.stacked.model import Model, fit_model
from leakgauge.attributes.stacked.views import Validation, Views, last_view
from leakgauge.engines.engine import Answered, Pieces
from leakgauge.graph.chunks import Dense, Entries, Floats, batches

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import Attacker

NUMBERS_PER_CELL = 32  # in the temporary arrays of scoring


@dataclass(frozen=True)
class Stacking:
    """What cross-validation chose."""

    c: float
    self_trained: bool
    crosses_values: bool
    lookups: int
    trees: bool
    features: int
    capped: bool  # some features or training users were left out of the content model
    converged: bool


@dataclass(frozen=True, eq=False)
class Scorer:
    blank: Floats  # the content model's chances for a user without features
    shares: Floats

    def __call__(
        self, friends: Entries, facts: Facts, model: list[Model], *states: Floats
    ) -> Floats:
        degrees, last = friends.counts(), last_view(states, len(self.shares))
        return np.vstack(
            [
                self.residuals(model[0], degrees[at], facts[at], [own[at] for own in last])
                for at in batches(len(degrees), NUMBERS_PER_CELL * len(self.shares))
            ]
        )

    def residuals(
        self, model: Model, degrees: NDArray[Any], facts: Facts, states: Sequence[Floats]
    ) -> Floats:
        """Probabilities less the shares, and then any rank less 0.5.

        All are zero for a user whom nothing sets apart from a blank.
        """
        evidence = evidence_of(model.lookups, degrees, facts, states, FOLDS)
        is_informed = facts.is_known | bool(model.lookups or model.trees)
        for hop, state in enumerate(states[: HOPS + 1]):
            labels, chances = np.hsplit(state, 2)
            is_own = (np.abs(chances - self.blank) > 1e-5).any(axis=1)
            is_informed |= (is_own & ((degrees > 0) | (hop == 0))) | labels.any(axis=1)
        chances, ranks = model.predict(evidence)
        residuals = np.hstack([chances - self.shares, ranks - 0.5])
        return np.asarray(residuals * is_informed[:, None], np.float32)


@dataclass(frozen=True, eq=False)
class Stack:
    """Each user's probabilities less the values' shares, and what they were made from."""

    scores: Dense
    ranks: Dense | None  # one column: a number's estimated rank, less 0.5
    figures: Stacking
    features: Features
    content: Content
    context: Context
    views: Views
    model: Pieces[Model]
    scorer: Scorer


def evidence_of(
    lookups: Sequence[Lookup],
    degrees: NDArray[Any],
    facts: Facts,
    states: Sequence[Floats],
    views: Any,
) -> Evidence:
    return Evidence.of(degrees, states, [own(facts.keys, views) for own in lookups], facts.numbers)


def learn_model(attacker: Attacker, views: Views, lookups: Pieces[list[Lookup]]) -> Pieces[Model]:
    """One piece."""
    base, scale, seed = attacker.training.base, attacker.training.scale, attacker.settings.seed

    def fit(tables: list[Lookup], *mail: list[Validation]) -> Answered[Model]:
        own = Validation.joined(mail)
        evidence = evidence_of(tables, own.degrees, own.facts, own.states, own.views)
        knots = scale.knots if scale else None
        model = fit_model(evidence, own.labels, own.folds, base, tables, knots, seed)
        chosen = {"crosses_values": model.combiner.crossed > 0, "lookups": len(tables)}
        return Answered(model, chosen | {"trees": bool(model.trees), "converged": model.converged})

    return attacker.engine.map(fit, lookups, *views.validation)


def score(
    attacker: Attacker,
    features: Features,
    content: Content,
    context: Context,
    views: Views,
    model: Pieces[Model],
) -> Stack:
    engine, shares = attacker.engine, np.array(attacker.training.shares, np.float32)
    if scale := attacker.training.scale:
        shares = scale.blend(scale.sample).mean(axis=0)  # of the labels that were learnt from
    scorer, ranks = Scorer(np.exp(log_softmax(content.intercepts)), shares), None
    scores = engine.map(scorer, attacker.links.friends, context.facts, model.whole(), *views.states)
    if scale:
        ranks = engine.map(lambda own: own[:, -1:].copy(), scores)
        scores = engine.map(lambda own: own[:, :-1].copy(), scores)
    if not attacker.settings.explain:
        engine.drop(*views.states)
    (chosen,) = model.answers
    figures = Stacking(
        c=content.c,
        self_trained=content.self_trained,
        features=len(features.kinds),
        capped=features.capped,
        **chosen | {"converged": content.converged and chosen["converged"]},
    )
    return Stack(scores, ranks, figures, features, content, context, views, model, scorer)
