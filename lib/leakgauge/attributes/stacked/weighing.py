"""Which kinds of evidence give most away: what the attack loses when one is shuffled."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from leakgauge.attributes.stacked import FOLDS, HOPS, kinds
from leakgauge.attributes.stacked.model import Model
from leakgauge.attributes.stacked.scoring import Stack, evidence_of
from leakgauge.attributes.stacked.views import Validation
from leakgauge.graph.chunks import Floats
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.statistics import Z

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import Attacker

MOST_USERS = 5_000
MOST_KINDS = 40
LEAST_RISE = 0.01  # of the error; the combiner has learnt from these users, and so gains a little


@dataclass(frozen=True)
class Weight:
    kind: str
    share: float  # of the rises in squared error, over all kinds


def weigh_evidence(attacker: Attacker, stack: Stack) -> list[Weight]:
    """The heaviest first. Kinds whose loss could be chance are left out."""
    seed, directed = attacker.settings.seed, attacker.links.follows is not None
    of_features, of_keys, of_numbers = (
        np.array(own, object)
        for own in (stack.features.kinds, stack.context.key_kinds, stack.context.number_kinds)
    )

    def weigh(model: Model, weights: list[Floats], *mail: list[Validation]) -> dict[str, float]:
        users = Validation.joined(mail)
        users = users[
            np.flatnonzero(users.folds < (len(model.trees.forests) if model.trees else FOLDS))
        ]
        users = users[np.arange(0, len(users.ids), 1 + len(users.ids) // MOST_USERS)]
        if len(users.ids) < LEAST_PEOPLE:
            return {}
        order = np.random.default_rng(seed).permutation(len(users.ids))
        folds = [np.flatnonzero(users.folds == fold) for fold in range(FOLDS)]
        views = [np.flatnonzero(users.views == view) for view in range(FOLDS)]

        def errors(kind: str | None) -> Any:
            facts = replace(
                users.facts,
                keys=np.where(of_keys == kind, users.facts.keys[order], users.facts.keys),
                numbers=np.where(
                    of_numbers == kind, users.facts.numbers[order], users.facts.numbers
                ),
            )
            evidence = evidence_of(model.lookups, users.degrees, facts, users.states, users.views)
            columns, terms = np.flatnonzero(of_features == kind), np.zeros_like(evidence.logits)
            for view, rows in enumerate(views):
                terms[rows] = users.features[rows][:, columns] @ weights[view][columns]
            evidence = replace(evidence, logits=evidence.logits - terms + terms[order])
            hops = [
                _shuffled(hop, order, at) if kind == _kind_of_hop(at, directed) else hop
                for at, hop in enumerate(evidence.hops)
            ]
            degrees = evidence.degrees[order] if kind == kinds.FRIENDS else evidence.degrees
            evidence, squares = replace(evidence, hops=hops, degrees=degrees), np.zeros(len(order))
            for fold, rows in ((fold, rows) for fold, rows in enumerate(folds) if len(rows)):
                chances, ranks = model.predict(evidence[rows], fold)
                labels = users.labels[rows]
                squares[rows] = ((chances - labels) ** 2).sum(axis=1)
                if ranks.size:
                    squares[rows] += ((ranks - labels @ model.reading) ** 2)[:, 0]
            return squares

        looked_up = [of_keys[column] for own in model.lookups for column in own.columns]
        every = [kinds.FRIENDS, *looked_up, *of_numbers[of_numbers == kinds.FRIENDS_ATTRIBUTES]]
        every += [*of_features, *of_numbers]
        usual = errors(None)
        rises = {kind: errors(kind) - usual for kind in list(dict.fromkeys(every))[:MOST_KINDS]}
        return {
            kind: float(own.mean())
            for kind, own in rises.items()
            if own.mean()
            > max(1e-6, LEAST_RISE * usual.mean(), 1.5 * Z * own.std() / np.sqrt(len(own)))
        }

    inputs = stack.model, stack.content.weights.whole(), *stack.views.validation
    (rises,) = attacker.engine.ask(weigh, *inputs)
    weights = [Weight(kind, rise / sum(rises.values())) for kind, rise in rises.items()]
    return sorted((own for own in weights if own.share >= 0.01), key=lambda own: -own.share)


def _shuffled(hop: Floats, order: Any, at: int) -> Floats:
    """Past the first hop, what is guessed of unlabelled users echoes the user's own features."""
    if at == 0:
        return np.asarray(hop[order])
    labels, chances = np.hsplit(hop, 2)
    mixed = np.maximum(chances - labels, 0) + labels[order]
    return np.hstack([labels[order], mixed / np.maximum(mixed.sum(axis=1, keepdims=True), 1)])


def _kind_of_hop(at: int, directed: bool) -> str:
    return kinds.DIRECTION if directed and at in (HOPS, HOPS + 1) else kinds.FRIENDS
