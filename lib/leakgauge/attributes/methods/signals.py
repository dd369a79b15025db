"""The signals: each thing that the attacks compute from the links and the training labels.

A signal may need others, and is computed once however many methods use it. Those that methods read
have `scores`: a matrix of users by values, which is zero where nothing is known.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from leakgauge.attributes.labels.split import TrainingLabels
from leakgauge.attributes.methods import homophily, loopy, priors, vial
from leakgauge.attributes.methods.other_attributes import OtherAttributes
from leakgauge.attributes.stacked import (
    content,
    context,
    features,
    folds,
    lookups,
    scoring,
    spreading,
)
from leakgauge.engines.engine import Engine
from leakgauge.graph.chunks import Dense
from leakgauge.graph.network import Links
from leakgauge.graph.propagation import HomophilyRule, PropagationTrace, propagate

if TYPE_CHECKING:
    from leakgauge.attributes.engine_setups import EngineSetup
    from leakgauge.attributes.settings import InferSettings


@dataclass(frozen=True)
class GraphAttacker:
    """All that a signal may use. The hidden labels are not here."""

    engine: Engine
    setup: EngineSetup
    links: Links
    training: TrainingLabels
    settings: InferSettings
    other_attributes: OtherAttributes | None = None
    label: str = ""  # the round's name, which starts the names of its stages

    @property
    def rule(self) -> HomophilyRule:
        return homophily.choose_rule(self.settings, self.links.shape)

    @contextmanager
    def stage(self, name: str) -> Iterator[GraphAttacker]:
        """This attacker, on the engine of a named stage of its round."""
        with self.engine.stage(self.label + name) as engine:
            yield replace(self, engine=engine)


@dataclass(frozen=True)
class SignalScores:
    scores: Dense
    trace: PropagationTrace | None = None  # of its steps, if it was propagated


@dataclass(frozen=True)
class Signal:
    stage: str  # the name under which the user sees its progress and timing
    compute: Callable[..., Any]  # gets the attacker, and then the signals that it needs
    needs: tuple[str, ...] = ()
    # Which of edges, behaviors, disclosures and validation (who is a validation user) it reads
    # itself. `defend` computes it again only if a remedy changes one, for it or for what it needs.
    reads: tuple[str, ...] = ()
    propagates: Literal["linearly", "by messages"] | None = None  # if it uses the homophily


def _labels(attacker: GraphAttacker) -> SignalScores:
    return SignalScores(attacker.engine.map(priors.label_prior, attacker.training.has_value))


def _models(attacker: GraphAttacker) -> priors.PriorModels:
    limits = attacker.settings.prior_c, attacker.settings.prior_iterations
    return priors.fit_models(
        attacker.engine, attacker.setup.solve, attacker.links.behaviors, attacker.training, *limits
    )


def _prior(attacker: GraphAttacker, models: priors.PriorModels) -> SignalScores:
    return SignalScores(
        priors.behavior_prior(attacker.engine, attacker.links.behaviors, attacker.training, models)
    )


def _equation_8(attacker: GraphAttacker, prior: SignalScores) -> SignalScores:
    step = attacker.setup.step(
        attacker.engine, attacker.links, prior.scores, attacker.rule, len(attacker.training.values)
    )
    return SignalScores(
        *propagate(
            attacker.engine, step, prior.scores, homophily.choose_stopping(attacker.settings)
        )
    )


def _beliefs(attacker: GraphAttacker, prior: SignalScores) -> SignalScores:
    strength, stopping = attacker.rule.homophily, homophily.choose_stopping(attacker.settings)
    friends = attacker.links.friends
    return SignalScores(
        *loopy.propagate_beliefs(attacker.engine, friends, prior.scores, strength, stopping)
    )


SIGNALS = {
    "labels": Signal("label priors", _labels, reads=("disclosures",)),
    "models": Signal("fit priors", _models, reads=("behaviors", "disclosures")),
    "prior": Signal("score priors", _prior, ("models",)),
    "social": Signal("propagate social", _equation_8, ("labels",), ("edges",), "linearly"),
    "attriinfer": Signal("propagate attriinfer", _equation_8, ("prior",), ("edges",), "linearly"),
    "basic": Signal("propagate basic", _beliefs, ("prior",), ("edges",), "by messages"),
    "vial": Signal(
        "walk vial",
        lambda attacker: SignalScores(
            vial.votes(attacker.engine, attacker.links, attacker.training)
        ),
        reads=("edges", "behaviors", "disclosures"),
    ),
    # The steps of `stacked`, which stacked/__init__.py explains.
    "folds": Signal("assign folds", folds.assign_folds, reads=("disclosures",)),
    "context": Signal("build context", context.build_context, reads=("edges", "behaviors")),
    "lookups": Signal("fit lookups", lookups.fit_lookups, ("folds", "context")),
    "features": Signal(
        "build features", features.build_features, ("folds",), ("edges", "behaviors")
    ),
    "content": Signal("fit content", content.fit_content, ("features",), ("validation",)),
    "spread": Signal(
        "spread over friends", spreading.spread_over_friends, ("features", "content", "context")
    ),
    "combiner": Signal("fit combiner", scoring.learn_model, ("spread", "lookups")),
    "stacked": Signal(
        "score stacked", scoring.score, ("features", "content", "context", "spread", "combiner")
    ),
}


def with_needs(*names: str) -> list[str]:
    """The signals and all that they need, in an order in which they can be computed."""
    found = [signal for name in names for signal in (*with_needs(*SIGNALS[name].needs), name)]
    return list(dict.fromkeys(found))


def compute_signals(attacker: GraphAttacker, known: dict[str, Any]) -> dict[str, Any]:
    """Every signal that the chosen methods need. Those in `known` are taken as they are."""
    signals = dict(known)
    for name in attacker.settings.signal_names:
        if name not in signals:
            signal = SIGNALS[name]
            with attacker.stage(signal.stage) as stage:
                needed = (signals[need] for need in signal.needs)
                signals[name] = signal.compute(stage, *needed)
    return signals


def unaffected_signals(signals: dict[str, Any], changed: set[str]) -> dict[str, Any]:
    """Those of the signals that do not depend on the `changed` tables, even through others."""
    return {
        name: signal
        for name, signal in signals.items()
        if all(changed.isdisjoint(SIGNALS[needed].reads) for needed in with_needs(name))
    }
