"""The last two steps of `stacked`: fitting its top model, and scoring every user with that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.stacked import HOPS, UNMASKED
from leakgauge.attributes.stacked.content import ContentModel
from leakgauge.attributes.stacked.context import UserContext, UserFacts
from leakgauge.attributes.stacked.evidence import UserEvidence
from leakgauge.attributes.stacked.features import ContentFeatures
from leakgauge.attributes.stacked.lookups import Lookup
from leakgauge.attributes.stacked.model import TopModel, fit_model
from leakgauge.attributes.stacked.softmax import softmax
from leakgauge.attributes.stacked.spreading import SpreadStates, unmasked_columns
from leakgauge.attributes.stacked.validation import ValidationUsers
from leakgauge.engines.engine import PieceAndAnswer, Pieces
from leakgauge.graph.chunks import Dense, Entries, Floats, row_batches

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import GraphAttacker

NUMBERS_PER_CELL = 32  # about how many temporary numbers scoring holds for each user and value


@dataclass(frozen=True)
class StackedSummary:
    """What cross-validation chose. Its fields are the keys of `stacking` in summary.json."""

    c: float  # the content model's penalty, as LIBLINEAR's C
    self_trained: bool  # the content model also learned from its own guesses
    crosses_values: bool  # the combiner has cross weights
    lookups: int
    trees: bool
    features: int  # of the content model
    capped: bool  # some features or training users were left out of the content model
    converged: bool


@dataclass(frozen=True, eq=False)
class ChunkScorer:
    """Scores one chunk's users."""

    blank: Floats  # the content model's probabilities for a user without any features
    shares: Floats  # of the values

    def __call__(
        self, friends: Entries, facts: UserFacts, model: list[TopModel], *states: Floats
    ) -> Floats:
        degrees, unmasked = friends.row_counts(), unmasked_columns(states, len(self.shares))
        return np.vstack(
            [
                self.residuals(
                    model[0], degrees[rows], facts[rows], [state[rows] for state in unmasked]
                )
                for rows in row_batches(len(degrees), NUMBERS_PER_CELL * len(self.shares))
            ]
        )

    def residuals(
        self, model: TopModel, degrees: NDArray[Any], facts: UserFacts, states: Sequence[Floats]
    ) -> Floats:
        """The probabilities less the shares, and then for a number its rank less 0.5.

        All are zero for a user on whom there is no evidence at all.
        """
        evidence = evidence_of(model.lookups, degrees, facts, states, UNMASKED)
        is_informed = facts.has_attributes | bool(model.lookups or model.trees)
        for hop, state in enumerate(states[: HOPS + 1]):
            labels, guesses = np.hsplit(state, 2)
            is_not_blank = (np.abs(guesses - self.blank) > 1e-5).any(axis=1)
            is_informed |= (is_not_blank & ((degrees > 0) | (hop == 0))) | labels.any(axis=1)
        probabilities, ranks = model.predict(evidence)
        residuals = np.hstack([probabilities - self.shares, ranks - 0.5])
        return np.asarray(residuals * is_informed[:, None], np.float32)


@dataclass(frozen=True, eq=False)
class StackedResult:
    """Each user's probabilities less the values' shares, and what they were made from."""

    scores: Dense
    ranks: Dense | None  # one column: a number's estimated rank, less 0.5
    figures: StackedSummary
    features: ContentFeatures
    content: ContentModel
    context: UserContext
    spread: SpreadStates
    model: Pieces[TopModel]
    scorer: ChunkScorer

    @property
    def column_kinds(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """The kind of evidence in each feature, in each key, and in each of the trees' numbers."""
        return (
            np.array(self.features.kinds, object),
            np.array(self.context.key_kinds, object),
            np.array(self.context.number_kinds, object),
        )


def evidence_of(
    lookups: Sequence[Lookup],
    degrees: NDArray[Any],
    facts: UserFacts,
    states: Sequence[Floats],
    maskings: Any,
) -> UserEvidence:
    """`maskings` is one for all of the users, or an array with one for each."""
    log_ratios = [lookup(facts.keys, maskings) for lookup in lookups]
    return UserEvidence.of(degrees, states, log_ratios, facts.numbers)


def learn_model(
    attacker: GraphAttacker, spread: SpreadStates, lookups: Pieces[list[Lookup]]
) -> Pieces[TopModel]:
    """Fit the top model on the validation users. This gives one piece."""
    base_rates = attacker.training.base_rates
    scale = attacker.training.scale
    seed = attacker.settings.seed

    def fit(tables: list[Lookup], *mail: list[ValidationUsers]) -> PieceAndAnswer[TopModel]:
        users = ValidationUsers.joined(mail)
        evidence = evidence_of(tables, users.degrees, users.facts, users.states, users.maskings)
        knots = scale.knots if scale else None
        model = fit_model(evidence, users.labels, users.folds, base_rates, tables, knots, seed)
        chosen = {"crosses_values": model.combiner.crossed > 0, "lookups": len(tables)}
        return PieceAndAnswer(
            model, chosen | {"trees": bool(model.trees), "converged": model.converged}
        )

    return attacker.engine.map(fit, lookups, *spread.validation)


def score(
    attacker: GraphAttacker,
    features: ContentFeatures,
    content: ContentModel,
    context: UserContext,
    spread: SpreadStates,
    model: Pieces[TopModel],
) -> StackedResult:
    engine, shares = attacker.engine, np.array(attacker.training.shares, np.float32)
    if scale := attacker.training.scale:
        shares = scale.blend(scale.sample).mean(axis=0)  # of the labels that were learnt from
    scorer, ranks = ChunkScorer(softmax(content.intercepts), shares), None
    scores = engine.map(
        scorer, attacker.links.friends, context.facts, model.whole(), *spread.states
    )
    if scale:
        ranks = engine.map(lambda columns: columns[:, -1:].copy(), scores)
        scores = engine.map(lambda columns: columns[:, :-1].copy(), scores)
    if not attacker.settings.explain:
        engine.drop(*spread.states)
    (chosen,) = model.answers
    figures = StackedSummary(
        c=content.c,
        self_trained=content.self_trained,
        features=len(features.kinds),
        capped=features.capped,
        **chosen | {"converged": content.converged and chosen["converged"]},
    )
    return StackedResult(scores, ranks, figures, features, content, context, spread, model, scorer)
