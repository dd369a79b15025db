"""Scoring an attack against the hidden labels, and the paper's figures for each method."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from leakgauge.attributes.labels.numbers import Scale
from leakgauge.attributes.labels.split import Split
from leakgauge.attributes.methods.ranking import Guesses, rank_values
from leakgauge.attributes.methods.rare_values import attack_tail
from leakgauge.attributes.methods.signals import SIGNALS, Attacker
from leakgauge.attributes.scoring.number_errors import ErrorSums, sum_errors
from leakgauge.attributes.scoring.separating import separate
from leakgauge.attributes.scoring.tally import Counts, Tally, add_tallies, tally_chunk
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.stacked.scoring import Stacking
from leakgauge.engines.engine import Pieces
from leakgauge.graph.chunks import Dense
from leakgauge.graph.propagation import Trace
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.counting import Separation
from leakgauge.statistics import Estimate, gain_over_baseline, pooled_share

_OF_EACH_FOLD = ("scored_users", "predicted_users", "targets", "targets_left_out")


@dataclass(frozen=True)
class TopK:
    """The paper's three figures, for the k best values of each scored user."""

    k: int
    precision: Estimate
    recall: Estimate
    f_score: Estimate


@dataclass(frozen=True)
class MethodScore:
    top_k: list[TopK]  # for k = 1, 2, ...; empty if too few targets have a known value
    risk: Estimate | None  # in the view `average`
    no_evidence_users: int  # among all the predicted users, as is the next
    saturated_share: float


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """One round's attack, scored; or the same round of every fold, added up."""

    settings: InferSettings
    counts: dict[str, int]
    values: dict[str, int]  # training users with each value
    guesses: list[Pieces[dict[str, Guesses]]]  # for each fold
    tallies: dict[str, Tally]
    separations: dict[str, Separation] = field(default_factory=dict)
    tail: dict[str, Separation] = field(default_factory=dict)
    scale: Scale | None = None
    errors: dict[str, ErrorSums] = field(default_factory=dict)
    prior_iterations: list[int]  # for each value; empty if no model was fitted
    unconverged_priors: int
    propagation: dict[str, Trace]
    stacking: Stacking | None

    @property
    def methods(self) -> dict[str, MethodScore]:
        return {name: score_method(tally) for name, tally in self.tallies.items()}

    @property
    def informed_users(self) -> int:
        """The scored users whom the best-informed attack had any evidence on."""
        return max(tally.informed for tally in self.tallies.values())

    @property
    def strongest_method(self) -> str | None:
        """By how often its first guess is right."""
        risks = {name: own.risk.estimate for name, own in self.methods.items() if own.risk}
        attacks = [name for name in risks if name != "random"]
        return max(reversed(attacks), key=risks.__getitem__, default=None)


def measure(
    attacker: Attacker,
    signals: dict[str, Any],
    split: Split,
    counts: dict[str, int],
    first_shares: Dense | None = None,
) -> Measurement:
    """`split` holds the baseline, which stays as it is when a remedy changes the attacker."""
    links, training, settings = attacker.links, attacker.training, attacker.settings
    with attacker.stage("rank values") as own:
        guesses = rank_values(own, signals, split.roles)
    separations, tail, errors = {}, {}, {}
    with attacker.stage("evaluate") as own:
        tally = partial(tally_chunk, int(np.argmax(split.training.holders)))
        inputs = guesses, split.truth, split.roles, links.friends, links.behaviors
        tallies = own.engine.reduce(tally, add_tallies, *inputs)
        if settings.views != ("average",) and len(tallies) > 1:
            separations = separate(own, signals, split, first_shares)
            tail = attack_tail(own, split)
        if split.numbers:
            known = split.truth, split.numbers, split.roles
            errors = own.engine.reduce(sum_errors, add_tallies, guesses, *known)
    has_models = "models" in signals and links.shape.behaviors
    return Measurement(
        settings=settings,
        counts=counts | split.counts,
        values=dict(zip(training.values, training.holders, strict=True)),
        guesses=[guesses],
        tallies=tallies,
        separations=separations,
        tail=tail,
        scale=training.scale,
        errors=errors,
        prior_iterations=signals["models"].iterations if has_models else [],
        unconverged_priors=signals["models"].unconverged if has_models else 0,
        propagation={
            name: signals[name].trace
            for name in SIGNALS
            if name in signals and SIGNALS[name].propagates
        },
        stacking=signals["stacked"].figures if "stacked" in signals else None,
    )


def pool_folds(folds: Sequence[Measurement]) -> Measurement:
    """What describes the training is the first fold's, unless another's did not converge."""
    first = folds[0]
    sums: dict[str, Any] = {
        name: reduce(add_tallies, (getattr(own, name) for own in folds))
        for name in ("tallies", "separations", "tail", "errors")
    }
    stackings = (own.stacking for own in folds if own.stacking)
    return replace(
        first,
        **sums,
        counts=first.counts | {key: sum(own.counts[key] for own in folds) for key in _OF_EACH_FOLD},
        guesses=[guesses for own in folds for guesses in own.guesses],
        unconverged_priors=max(own.unconverged_priors for own in folds),
        propagation={
            name: min((own.propagation[name] for own in folds), key=lambda trace: trace.converged)
            for name in first.propagation
        },
        stacking=min(stackings, key=lambda own: own.converged, default=None),
    )


def score_method(tally: Tally) -> MethodScore:
    saturated = tally.saturated / max(1, tally.predicted)
    if tally.pairs.sum() < LEAST_PEOPLE:
        return MethodScore([], None, tally.without_evidence, saturated)
    patterns = np.array([(*pattern, users) for pattern, users in sorted(tally.patterns.items())])
    top_k = []
    for k in np.unique(patterns[:, 0]).tolist():
        _, hits, owned, users = patterns[patterns[:, 0] == k].T
        precision = pooled_share(hits, np.full(len(hits), k), users)
        recall = pooled_share(hits, owned, users)
        harmonic_mean = pooled_share(hits, (k + owned) / 2, users)
        top_k.append(TopK(k, precision, recall, harmonic_mean))
    risk = risk_of(tally.pairs)
    return MethodScore(top_k, risk, tally.without_evidence, saturated)


def risk_of(pairs: Counts) -> Estimate | None:
    """From the users counted by the attack's hit and by the baseline's."""
    (neither, baseline_only), (attack_only, both) = pairs.tolist()
    return gain_over_baseline(both, attack_only, baseline_only, neither)
