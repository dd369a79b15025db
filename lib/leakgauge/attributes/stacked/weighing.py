"""Which kinds of evidence give most away: how much the attack's error rises if one is shuffled.

Shuffling a kind among the validation users keeps its distribution, but cuts its tie to the labels.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from leakgauge.attributes.stacked import FOLDS, HOPS, kinds
from leakgauge.attributes.stacked.model import TopModel
from leakgauge.attributes.stacked.scoring import StackedResult, evidence_of
from leakgauge.attributes.stacked.validation import ValidationUsers
from leakgauge.graph.chunks import Floats
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.statistics import Z_95

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import GraphAttacker

MAX_USERS = 5_000
MAX_KINDS = 40
# The share of the error by which it must rise. The combiner has learned from these very users, so
# even useless evidence seems to help a little.
MIN_RISE = 0.01


@dataclass(frozen=True)
class EvidenceWeight:
    kind: str
    share: float  # its part of the rises in squared error that all kinds cause


def weigh_evidence(attacker: GraphAttacker, stack: StackedResult) -> list[EvidenceWeight]:
    """The heaviest first. A kind whose rise in error could be chance is left out."""
    seed, directed = attacker.settings.seed, attacker.links.follows is not None
    of_features, of_keys, of_numbers = stack.column_kinds

    def weigh(
        model: TopModel, weights: list[Floats], *mail: list[ValidationUsers]
    ) -> dict[str, float]:
        users = ValidationUsers.joined(mail)
        # Trees must be judged on users whom they have not seen, and not every fold has a forest.
        held_out_folds = len(model.trees.forests) if model.trees else FOLDS
        users = users[np.flatnonzero(users.folds < held_out_folds)]
        users = users[np.arange(0, len(users.ids), 1 + len(users.ids) // MAX_USERS)]
        if len(users.ids) < LEAST_PEOPLE:
            return {}
        order = np.random.default_rng(seed).permutation(len(users.ids))
        folds = [np.flatnonzero(users.folds == fold) for fold in range(FOLDS)]
        maskings = [np.flatnonzero(users.maskings == masking) for masking in range(FOLDS)]

        def errors(kind: str | None) -> Any:
            """Each user's squared error, with one kind of evidence shuffled, or with none."""
            facts = replace(
                users.facts,
                keys=np.where(of_keys == kind, users.facts.keys[order], users.facts.keys),
                numbers=np.where(
                    of_numbers == kind, users.facts.numbers[order], users.facts.numbers
                ),
            )
            evidence = evidence_of(
                model.lookups, users.degrees, facts, users.states, users.maskings
            )
            columns, terms = np.flatnonzero(of_features == kind), np.zeros_like(evidence.logits)
            for masking, rows in enumerate(maskings):
                terms[rows] = users.features[rows][:, columns] @ weights[masking][columns]
            evidence = replace(evidence, logits=evidence.logits - terms + terms[order])
            hops = [
                _shuffled(hop, order, index) if kind == _kind_of_hop(index, directed) else hop
                for index, hop in enumerate(evidence.hops)
            ]
            degrees = evidence.degrees[order] if kind == kinds.FRIENDS else evidence.degrees
            evidence, squares = replace(evidence, hops=hops, degrees=degrees), np.zeros(len(order))
            for fold, rows in ((fold, rows) for fold, rows in enumerate(folds) if len(rows)):
                probabilities, ranks = model.predict(evidence[rows], fold)
                labels = users.labels[rows]
                squares[rows] = ((probabilities - labels) ** 2).sum(axis=1)
                if ranks.size:
                    squares[rows] += ((ranks - labels @ model.to_outputs) ** 2)[:, 0]
            return squares

        # Only `MAX_KINDS` are tried, so those that are likeliest to matter come first.
        looked_up = [of_keys[column] for lookup in model.lookups for column in lookup.columns]
        candidate_kinds = [
            kinds.FRIENDS,
            *looked_up,
            *of_numbers[of_numbers == kinds.FRIENDS_ATTRIBUTES],
        ]
        candidate_kinds += [*of_features, *of_numbers]
        unshuffled = errors(None)
        rises = {
            kind: errors(kind) - unshuffled
            for kind in list(dict.fromkeys(candidate_kinds))[:MAX_KINDS]
        }
        least_rise = max(1e-6, MIN_RISE * unshuffled.mean())
        return {
            kind: float(rise.mean())
            for kind, rise in rises.items()
            if rise.mean() > max(least_rise, 1.5 * Z_95 * rise.std() / np.sqrt(len(rise)))
        }

    inputs = stack.model, stack.content.weights.whole(), *stack.spread.validation
    (rises,) = attacker.engine.ask(weigh, *inputs)
    weights = [EvidenceWeight(kind, rise / sum(rises.values())) for kind, rise in rises.items()]
    return sorted(
        (weight for weight in weights if weight.share >= 0.01), key=lambda weight: -weight.share
    )


def _shuffled(hop: Floats, order: Any, index: int) -> Floats:
    """One hop's state, shuffled among the users.

    Past the first hop only the labels are shuffled. The guesses for unlabelled users there echo the
    user's own features, and so are not evidence from friends.
    """
    if index == 0:
        return np.asarray(hop[order])
    labels, guesses = np.hsplit(hop, 2)
    mixed = np.maximum(guesses - labels, 0) + labels[order]
    return np.hstack([labels[order], mixed / np.maximum(mixed.sum(axis=1, keepdims=True), 1)])


def _kind_of_hop(index: int, directed: bool) -> str:
    return kinds.DIRECTION if directed and index in (HOPS, HOPS + 1) else kinds.FRIENDS
