"""The signals: all that the attack computes, each once, from the links and the training labels.

Those that methods read are `Scores`: matrices of users by values, zero where nothing is known.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from leakgauge.attributes.labels.split import Training
from leakgauge.attributes.methods import homophily, loopy, priors, vial
from leakgauge.attributes.methods.traits import Traits
from leakgauge.attributes.stacked import content, context, features, lookups, scoring, views
from leakgauge.engines.engine import Engine
from leakgauge.graph.chunks import Dense
from leakgauge.graph.network import Links
from leakgauge.graph.propagation import Rule, Trace, propagate

if TYPE_CHECKING:
    from leakgauge.attributes.settings import InferSettings
    from leakgauge.attributes.setups import Setup


@dataclass(frozen=True)
class Attacker:
    """All that a signal may use. The hidden labels are not here."""

    engine: Engine
    setup: Setup
    links: Links
    training: Training
    settings: InferSettings
    traits: Traits | None = None
    label: str = ""  # sets its stages apart from those of other rounds

    @property
    def rule(self) -> Rule:
        return homophily.choose_rule(self.settings, self.links.shape)

    @contextmanager
    def stage(self, name: str) -> Iterator[Attacker]:
        with self.engine.stage(self.label + name) as engine:
            yield replace(self, engine=engine)


@dataclass(frozen=True)
class Scores:
    scores: Dense
    trace: Trace | None = None


@dataclass(frozen=True)
class Signal:
    stage: str  # as the user sees it
    compute: Callable[..., Any]  # from the attacker, and the signals that it needs
    needs: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()  # of edges, behaviors, disclosures and validation, by itself
    propagates: Literal["linearly", "by messages"] | None = None


def _labels(own: Attacker) -> Scores:
    return Scores(own.engine.map(priors.label_prior, own.training.held))


def _models(own: Attacker) -> priors.Models:
    limits = own.settings.prior_c, own.settings.prior_iterations
    return priors.fit_models(
        own.engine, own.setup.solve, own.links.behaviors, own.training, *limits
    )


def _prior(own: Attacker, models: priors.Models) -> Scores:
    return Scores(priors.behavior_prior(own.engine, own.links.behaviors, own.training, models))


def _equation_8(own: Attacker, prior: Scores) -> Scores:
    step = own.setup.step(own.engine, own.links, prior.scores, own.rule, len(own.training.values))
    return Scores(
        *propagate(own.engine, step, prior.scores, homophily.choose_stopping(own.settings))
    )


def _beliefs(own: Attacker, prior: Scores) -> Scores:
    strength, stopping = own.rule.homophily, homophily.choose_stopping(own.settings)
    friends = own.links.friends
    return Scores(*loopy.propagate_beliefs(own.engine, friends, prior.scores, strength, stopping))


SIGNALS = {
    "labels": Signal("label priors", _labels, reads=("disclosures",)),
    "models": Signal("fit priors", _models, reads=("behaviors", "disclosures")),
    "prior": Signal("score priors", _prior, ("models",)),
    "social": Signal("propagate social", _equation_8, ("labels",), ("edges",), "linearly"),
    "attriinfer": Signal("propagate attriinfer", _equation_8, ("prior",), ("edges",), "linearly"),
    "basic": Signal("propagate basic", _beliefs, ("prior",), ("edges",), "by messages"),
    "vial": Signal(
        "walk vial",
        lambda own: Scores(vial.votes(own.engine, own.links, own.training)),
        reads=("edges", "behaviors", "disclosures"),
    ),
    "folds": Signal("deal folds", features.deal_folds, reads=("disclosures",)),
    "context": Signal("build context", context.build_context, reads=("edges", "behaviors")),
    "lookups": Signal("fit lookups", lookups.fit_lookups, ("folds", "context")),
    "features": Signal(
        "build features", features.build_features, ("folds",), ("edges", "behaviors")
    ),
    "content": Signal("fit content", content.fit_content, ("features",), ("validation",)),
    "views": Signal("spread views", views.spread_views, ("features", "content", "context")),
    "combiner": Signal("fit combiner", scoring.learn_model, ("views", "lookups")),
    "stacked": Signal(
        "score stacked", scoring.score, ("features", "content", "context", "views", "combiner")
    ),
}


def with_needs(*names: str) -> list[str]:
    """The signals and all that they rest on, in an order in which they can be computed."""
    found = [own for name in names for own in (*with_needs(*SIGNALS[name].needs), name)]
    return list(dict.fromkeys(found))


def compute_signals(attacker: Attacker, known: dict[str, Any]) -> dict[str, Any]:
    """Every signal that the chosen methods need. Those in `known` are taken as they are."""
    signals = dict(known)
    for name in attacker.settings.signal_names:
        if name not in signals:
            signal = SIGNALS[name]
            with attacker.stage(signal.stage) as own:
                needed = (signals[need] for need in signal.needs)
                signals[name] = signal.compute(own, *needed)
    return signals


def untouched(signals: dict[str, Any], changed: set[str]) -> dict[str, Any]:
    """The signals that do not depend on what has changed."""
    return {
        name: signal
        for name, signal in signals.items()
        if all(changed.isdisjoint(SIGNALS[own].reads) for own in with_needs(name))
    }
