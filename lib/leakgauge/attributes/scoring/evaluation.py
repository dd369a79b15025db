"""Scoring an attack against the hidden labels, and the paper's figures for each method."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from leakgauge.attributes.labels.numbers import Scale
from leakgauge.attributes.labels.split import LabelSplit
from leakgauge.attributes.methods.long_tail import attack_tail
from leakgauge.attributes.methods.ranking import MethodGuesses, rank_values
from leakgauge.attributes.methods.signals import SIGNALS, GraphAttacker
from leakgauge.attributes.scoring.number_errors import ErrorSums, sum_errors
from leakgauge.attributes.scoring.separating import separate
from leakgauge.attributes.scoring.tally import Counts, Tally, add_tallies, tally_chunk
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.stacked.scoring import StackedSummary
from leakgauge.engines.engine import Pieces
from leakgauge.graph.chunks import Dense
from leakgauge.graph.propagation import PropagationTrace
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.counting import Separation
from leakgauge.statistics import Estimate, gain_over_baseline, pooled_share

_SUMMED_OVER_FOLDS = ("scored_users", "predicted_users", "targets", "targets_left_out")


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
    no_evidence_users: int  # the predicted users of whom the method knew nothing
    saturated_share: float  # of the predicted users, whose scores were all clipped


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """One round's attack, scored; or the same round of every fold, added up."""

    settings: InferSettings
    counts: dict[str, int]
    values: dict[str, int]  # the number of training users with each value
    guesses: list[Pieces[dict[str, MethodGuesses]]]  # for each fold
    tallies: dict[str, Tally]  # by method: its guesses, counted against the hidden labels
    # By attack: the counts for the risk's views `value` and `surest`, of modelled and tail values.
    separations: dict[str, Separation] = field(default_factory=dict)
    tail: dict[str, Separation] = field(default_factory=dict)
    scale: Scale | None = None  # of a number
    errors: dict[str, ErrorSums] = field(default_factory=dict)  # by method, of a number's estimates
    prior_iterations: list[int]  # for each value; empty if no model was fitted
    unconverged_priors: int
    propagation: dict[str, PropagationTrace]
    stacking: StackedSummary | None

    @property
    def methods(self) -> dict[str, MethodScore]:
        return {name: score_method(tally) for name, tally in self.tallies.items()}

    @property
    def informed_users(self) -> int:
        """The scored users whom the best-informed attack had any evidence on."""
        return max(tally.informed for tally in self.tallies.values())

    @property
    def strongest_method(self) -> str | None:
        """The attack whose first guess is most often right. A tie goes to the later one."""
        risks = {name: score.risk.estimate for name, score in self.methods.items() if score.risk}
        attacks = [name for name in risks if name != "random"]
        return max(reversed(attacks), key=risks.__getitem__, default=None)


def measure(
    attacker: GraphAttacker,
    signals: dict[str, Any],
    split: LabelSplit,
    counts: dict[str, int],
    first_shares: Dense | None = None,
) -> Measurement:
    """Rank each method's guesses, and count them against the hidden labels.

    The baseline comes from `split` and not from the attacker, so a remedy does not change it.
    """
    links, training, settings = attacker.links, attacker.training, attacker.settings
    with attacker.stage("rank values") as stage:
        guesses = rank_values(stage, signals, split.roles)
    separations, tail, errors = {}, {}, {}
    with attacker.stage("evaluate") as stage:
        tally = partial(tally_chunk, int(np.argmax(split.training.holders)))
        inputs = guesses, split.truth, split.roles, links.friends, links.behaviors
        tallies = stage.engine.reduce(tally, add_tallies, *inputs)
        if settings.views != ("average",) and len(tallies) > 1:
            separations = separate(stage, signals, split, first_shares)
            tail = attack_tail(stage, split)
        if split.numbers:
            known = split.truth, split.numbers, split.roles
            errors = stage.engine.reduce(sum_errors, add_tallies, guesses, *known)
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
    """Add up the folds' counts.

    What describes the training is the first fold's, unless another fold's did not converge.
    """
    first = folds[0]
    sums: dict[str, Any] = {
        name: reduce(add_tallies, (getattr(fold, name) for fold in folds))
        for name in ("tallies", "separations", "tail", "errors")
    }
    stackings = (fold.stacking for fold in folds if fold.stacking)
    return replace(
        first,
        **sums,
        counts=first.counts
        | {key: sum(fold.counts[key] for fold in folds) for key in _SUMMED_OVER_FOLDS},
        guesses=[guesses for fold in folds for guesses in fold.guesses],
        unconverged_priors=max(fold.unconverged_priors for fold in folds),
        propagation={
            name: min((fold.propagation[name] for fold in folds), key=lambda trace: trace.converged)
            for name in first.propagation
        },
        stacking=min(stackings, key=lambda summary: summary.converged, default=None),
    )


def score_method(tally: Tally) -> MethodScore:
    saturated = tally.saturated / max(1, tally.predicted)
    if tally.pairs.sum() < LEAST_PEOPLE:
        return MethodScore([], None, tally.without_evidence, saturated)
    patterns = np.array([(*pattern, users) for pattern, users in sorted(tally.patterns.items())])
    top_k = []
    for k in np.unique(patterns[:, 0]).tolist():
        _, hits, true_values, users = patterns[patterns[:, 0] == k].T
        precision = pooled_share(hits, np.full(len(hits), k), users)
        recall = pooled_share(hits, true_values, users)
        harmonic_mean = pooled_share(hits, (k + true_values) / 2, users)
        top_k.append(TopK(k, precision, recall, harmonic_mean))
    risk = risk_of(tally.pairs)
    return MethodScore(top_k, risk, tally.without_evidence, saturated)


def risk_of(pairs: Counts) -> Estimate | None:
    """The risk in the view `average`, from users counted by the attack's and the baseline's hit."""
    (neither, baseline_only), (attack_only, both) = pairs.tolist()
    return gain_over_baseline(both, attack_only, baseline_only, neither)
