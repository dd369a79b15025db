"""The stages that fit the top model on the validation users, and score everyone with it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Floats
from leakgauge.attributes.attacker import GraphAttacker, Scores, signal
from leakgauge.attributes.labels import TrainingLabels
from leakgauge.attributes.stacked import FOLDS, HOPS, UNMASKED
from leakgauge.attributes.stacked.content import LinearModel
from leakgauge.attributes.stacked.context import Lookup, UserFacts, lookup_tables
from leakgauge.attributes.stacked.evidence import (
    SpreadStates,
    UserEvidence,
    ValidationUsers,
    passes_over,
    spread_states,
    states_under,
)
from leakgauge.attributes.stacked.fitting import (
    UserSample,
    softmax,
    user_sample,
)
from leakgauge.attributes.stacked.model import TopModel, fit_model
from leakgauge.caveats import Caveat, doubt, warning
from leakgauge.engines.engine import PieceAndAnswer, Pieces
from leakgauge.graph.chunks import Dense, Entries, row_batches
from leakgauge.graph.reach import counted_users

NUMBERS_PER_CELL = 32  # about how many temporary numbers scoring holds for each user and value


@dataclass(frozen=True, eq=False)
class ChunkScorer:
    """Scores one chunk's users."""

    blank: Floats  # the content model's probabilities for a user without any features
    shares: Floats  # of the values

    @classmethod
    def of(cls, training: TrainingLabels, content: LinearModel) -> ChunkScorer:
        shares = np.array(training.shares, np.float32)
        if scale := training.scale:
            shares = scale.blend(scale.sample).mean(axis=0)  # of the labels that were learnt from
        return cls(softmax(content.weights.answers[UNMASKED]), shares)

    def __call__(
        self,
        maskings: range,
        under: NDArray[np.int8] | None,
        friends: Entries,
        facts: UserFacts,
        model: TopModel,
        has_row: Flags,
        *states: Floats,
    ) -> Floats:
        """The `residuals` from the states of one pass, which end with these maskings.

        Each user is scored `under` a masking of their own, or else under the only one. A user has
        zeros if the pass lacks their row or their masking.
        """
        degrees, users, values = friends.row_counts(), np.flatnonzero(has_row), len(self.shares)
        found = np.zeros((len(degrees), values + (model.knots is not None)), np.float32)
        for masking in maskings:
            columns = slice(2 * values * (masking - maskings.stop), None)
            own = (
                np.arange(len(users)) if under is None else np.flatnonzero(under[users] == masking)
            )
            for part in row_batches(len(own), NUMBERS_PER_CELL * values) if len(own) else ():
                rows = users[own[part]]
                masked = [state[:, columns][own[part], : 2 * values] for state in states]
                found[rows] = self.residuals(model, degrees[rows], facts[rows], masked, masking)
        return found

    def residuals(
        self,
        model: TopModel,
        degrees: NDArray[Any],
        facts: UserFacts,
        states: Sequence[Floats],
        masking: int = UNMASKED,
    ) -> Floats:
        """The probabilities less the shares, and then for a number its rank less 0.5.

        All are zero for a user on whom there is no evidence at all.
        """
        evidence = UserEvidence.of(model.lookups, degrees, facts, states, masking)
        is_informed = facts.has_attributes | bool(model.lookups or model.forests)
        for hop, state in enumerate(states[: HOPS + 1]):
            labels, guesses = np.hsplit(state, 2)
            is_not_blank = (np.abs(guesses - self.blank) > 1e-5).any(axis=1)
            is_informed |= (is_not_blank & ((degrees > 0) | (hop == 0))) | labels.any(axis=1)
        probabilities, ranks = model.predict(evidence, masking)
        residuals = np.hstack([probabilities - self.shares, ranks - 0.5])
        return np.asarray(residuals * is_informed[:, None], np.float32)


@dataclass(frozen=True)
class StackedSummary:
    """What cross-validation chose. Its fields are the keys of `stacking` in summary.json."""

    c: float  # the content model's penalty, as LIBLINEAR's C
    self_trained: bool  # the content model also learned from its own guesses
    crosses_values: bool  # the combiner has cross weights
    lookups: int
    trees: bool
    features: int  # of the content model
    learned_from: list[str]  # the kinds of evidence among those, and in the ties
    loss: float  # the mean log-loss on held-out training users
    capped: bool  # some features or training users were left out of the content model
    converged: bool


@signal("fit combiner", spread_states, lookup_tables, reads=("disclosures",))
def top_model(
    attacker: GraphAttacker, spread: SpreadStates, lookups: Pieces[list[Lookup]]
) -> Pieces[TopModel]:
    """Fit on the validation users. This gives one piece, whose answer is a `StackedSummary`."""
    base_rates, seed = attacker.training.base_rates, attacker.settings.seed
    knots = attacker.training.scale.knots if attacker.training.scale else None
    content = spread.content
    summary = partial(
        StackedSummary,
        c=content.c,
        self_trained=content.self_trained,
        features=len(content.features.kinds),
        learned_from=list(
            dict.fromkeys([*content.features.kinds, *(tie.kind for tie in spread.further.ties)])
        ),
        capped=content.features.capped,
    )
    content_converged = content.converged

    def fit(tables: list[Lookup], *passes: list[ValidationUsers]) -> PieceAndAnswer[TopModel]:
        users = ValidationUsers.of_passes(passes)
        evidence = UserEvidence.of(tables, users.degrees, users.facts, users.states, users.maskings)
        model = fit_model(evidence, users.labels, users.folds, base_rates, tables, knots, seed)
        chosen = summary(
            crosses_values=model.combiner.crossed > 0,
            lookups=len(tables),
            trees=bool(model.forests),
            loss=model.loss,
            converged=content_converged and model.converged,
        )
        return PieceAndAnswer(model, chosen)

    return attacker.engine.map(fit, lookups, *spread.validation)


@signal("score stacked", spread_states, top_model, reads=("edges", "disclosures"))
def stack_scores(attacker: GraphAttacker, spread: SpreadStates, model: Pieces[TopModel]) -> Scores:
    """Apply the top model to the unmasked evidence on the predicted users."""
    engine, friends, ranks = attacker.engine, attacker.links.friends, None
    scorer = ChunkScorer.of(attacker.training, spread.content)
    known, hops = (friends, spread.context.facts, model.shared()), spread.unmasked
    score = partial(scorer, range(UNMASKED, UNMASKED + 1), None)
    lifts = engine.map(score, *known, hops.has_row, *hops.states)
    if attacker.training.scale:
        ranks = engine.map(lambda columns: columns[:, -1:].copy(), lifts)
        lifts = engine.map(lambda columns: columns[:, :-1].copy(), lifts)
    if not attacker.settings.explain:
        engine.drop(*hops.states)
    (summary,) = model.answers
    caveats = list(_caveats(summary))
    return Scores(
        lifts,
        is_calibrated=True,
        ranks=ranks,
        has_trees=summary.trees,
        caveats=caveats,
        tail_tables=spread.further.tail_tables,
    )


@signal("score training users", user_sample, spread_states, top_model, reads=())
def held_out_lifts(
    attacker: GraphAttacker,
    sample: Pieces[UserSample],
    spread: SpreadStates,
    model: Pieces[TopModel],
) -> Dense:
    """Every user's lifts, with each training user scored as if their label were hidden."""
    engine, values = attacker.engine, len(attacker.training.values)
    scorer = ChunkScorer.of(attacker.training, spread.content)
    under = engine.map(lambda users: np.where(users.folds < 0, UNMASKED, users.folds), sample)
    known = under, attacker.links.friends, spread.context.facts, model.shared()

    def lifts_under(maskings: range) -> Dense:
        wanted = None
        if len(maskings) == 1:
            wanted = engine.map(lambda own: counted_users(own == maskings.start), under)
        hops = states_under(attacker, sample, spread.content, spread.further, maskings, wanted)
        found = engine.map(partial(scorer, maskings), *known, hops.has_row, *hops.states)
        engine.drop(*hops.states)
        return found

    parts = list(map(lifts_under, passes_over(attacker, range(FOLDS + 1))))
    lifts = engine.map(lambda *each: reduce(np.add, (part[:, :values] for part in each)), *parts)
    engine.drop(*parts)
    return lifts


def _caveats(summary: StackedSummary) -> Iterator[Caveat]:
    if not summary.converged:
        yield doubt(
            "The models of stacked, which learns to weigh all the evidence, did not converge, so "
            "the risk may be understated. Try another --seed."
        )
    if summary.capped:
        yield warning(
            "The method stacked, which learns to weigh all the evidence, reached its limit on "
            "features or training users, so an attacker with more memory may do better. Fewer "
            "--top-values leave room for more."
        )
