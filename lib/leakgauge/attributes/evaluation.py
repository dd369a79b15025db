"""Scoring an attack: the paper's figures and the risk, for each method."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leakgauge.attributes.ranking import Guesses, rank_values
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.signals import SIGNALS, Attacker
from leakgauge.attributes.split import Split
from leakgauge.attributes.stacked.views import Stacking
from leakgauge.attributes.tally import Counts, Tally, add_tallies, tally_chunk
from leakgauge.engines.engine import Pieces
from leakgauge.graph.propagation import Trace
from leakgauge.statistics import Estimate, gain_over_baseline, pooled_share, strongest


@dataclass(frozen=True)
class TopK:
    """The paper's three figures, for the k best values of each scored user."""

    k: int
    precision: Estimate
    recall: Estimate
    f_score: Estimate


@dataclass(frozen=True)
class MethodScore:
    top_k: list[TopK]  # for k = 1, 2, ...; empty if no target has a known value
    risk: Estimate | None
    no_evidence_users: int  # among all the predicted users, as is the next
    saturated_share: float


@dataclass(frozen=True)
class Measurement:
    """One attack on one graph, scored."""

    settings: InferSettings
    counts: dict[str, int]
    values: dict[str, int]  # training users with each value, the commonest first
    guesses: Pieces[dict[str, Guesses]]
    tallies: dict[str, Tally]
    methods: dict[str, MethodScore]
    informed_users: int  # scored users whom the best-informed attack had any evidence on
    prior_iterations: list[int]  # for each value; empty if no model was fitted
    unconverged_priors: int
    propagation: dict[str, Trace]
    stacking: Stacking | None

    @property
    def attack_risks(self) -> dict[str, Estimate]:
        return {
            name: score.risk
            for name, score in self.methods.items()
            if name != "random" and score.risk
        }

    @property
    def strongest_method(self) -> str | None:
        risks = self.attack_risks
        return max(reversed(risks), key=lambda name: risks[name].estimate, default=None)

    @property
    def risk(self) -> Estimate | None:
        risks = list(self.attack_risks.values())
        return strongest(risks[::-1]) if risks else None


def measure(
    attacker: Attacker, signals: dict[str, Any], split: Split, counts: dict[str, int]
) -> Measurement:
    links, training = attacker.links, attacker.training
    with attacker.engine.stage("rank values") as engine:
        guesses = rank_values(replace(attacker, engine=engine), signals, split.roles)
    with attacker.engine.stage("evaluate") as engine:
        inputs = guesses, split.truth, split.roles, links.friends, links.behaviors
        tallies = engine.reduce(tally_chunk, add_tallies, *inputs)
    has_models = "models" in signals and links.shape.behaviors
    return Measurement(
        attacker.settings,
        counts | split.counts,
        dict(zip(training.values, training.holders, strict=True)),
        guesses,
        tallies,
        {name: score_method(tally) for name, tally in tallies.items()},
        max(tally.informed for tally in tallies.values()),
        signals["models"].iterations if has_models else [],
        signals["models"].unconverged if has_models else 0,
        {
            name: signals[name].trace
            for name in SIGNALS
            if name in signals and SIGNALS[name].propagates
        },
        signals["stacked"].figures if "stacked" in signals else None,
    )


def score_method(tally: Tally) -> MethodScore:
    saturated = tally.saturated / max(1, tally.predicted)
    if not tally.patterns:
        return MethodScore([], None, tally.without_evidence, saturated)
    patterns = np.array([(*pattern, users) for pattern, users in sorted(tally.patterns.items())])
    top_k = []
    for k in np.unique(patterns[:, 0]).tolist():
        _, hits, owned, users = patterns[patterns[:, 0] == k].T
        precision = pooled_share(hits, np.full(len(hits), k), users)
        recall = pooled_share(hits, owned, users)
        harmonic_mean = pooled_share(hits, (k + owned) / 2, users)
        top_k.append(TopK(k, precision, recall, harmonic_mean))
    risk = risk_of(tally.by_friends.sum(axis=0))
    return MethodScore(top_k, risk, tally.without_evidence, saturated)


def risk_of(pairs: Counts) -> Estimate | None:
    """From the users counted by the attack's hit and by the baseline's."""
    (neither, baseline_only), (attack_only, both) = pairs.tolist()
    return gain_over_baseline(both, attack_only, baseline_only, neither)
