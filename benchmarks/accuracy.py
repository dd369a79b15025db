"""The accuracy of `stacked` beside Correct and Smooth, and beside gradient-boosted trees.

All methods get the same training users and are scored on the same held-out users. A seed changes
only how a method divides its training users.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from statistics import mean
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.metrics import r2_score, roc_auc_score

from benchmarks.peers import boosting
from benchmarks.peers.correct_and_smooth import correct_and_smooth, spectral_features
from benchmarks.peers.memory_graph import MemoryGraph, dense_matrix
from benchmarks.timing import BenchmarkResult, timed
from leakgauge.attributes.labels.numbers import numbers_of
from leakgauge.attributes.loading import GraphSource, load
from leakgauge.attributes.methods.signals import GraphAttacker, compute_signals
from leakgauge.attributes.rounds import AttackRound, plan_attributes
from leakgauge.attributes.scoring.evaluation import measure
from leakgauge.attributes.scoring.exposure import measure_exposure
from leakgauge.attributes.settings import InferSettings
from leakgauge.errors import InputError
from leakgauge.report.page import TextTable
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.table import Table

Matrix = NDArray[np.float64]
Figures = dict[str, float]
Runs = dict[str, list[Figures]]

SEEDS = 3


def compare(
    source: GraphSource, targets: Table | None, settings: InferSettings, workspace: Workspace
) -> BenchmarkResult:
    settings = replace(settings, methods=("stacked",), risk=("average",))
    loaded = load(source, targets, settings, workspace)
    (plan,) = plan_attributes(loaded, settings)
    counts = plan.categories[0].split.counts
    is_number = bool(plan.numbers) and plan.few_numbers is None
    if plan.rounds[-1].split.counts["scored_users"] < LEAST_PEOPLE:
        raise InputError(f"fewer than {LEAST_PEOPLE} targets have a known value to score on")
    graph, users = MemoryGraph.of(plan.categories[0].attacker), loaded.graph.links.shape.users
    rows = pa.concat_tables(loaded.engine.fetch(loaded.graph.attributes)).to_pandas()
    profiles = boosting.profile_columns(rows[rows.attribute != plan.attribute], users)

    figures: dict[str, Any] = {"counts": counts}
    tables = []
    if not is_number or counts["scored_users"] > counts["targets_left_out"]:
        figures["results"] = runs = _on_categories(plan.categories[0], graph, profiles)
        tables.append(
            _table(f"First guesses for {counts['scored_users']:,} users", runs, "precision")
        )
    if is_number:
        audited = pa.Table.from_pandas(rows[rows.attribute == plan.attribute])
        runs = _on_numbers(plan.numbers[0], graph, profiles, audited)
        scored = plan.numbers[0].split.counts["scored_users"]
        figures["as_a_number"] = runs
        tables.append(_table(f"Estimates for {scored:,} users", runs, "mean_absolute_error"))
    return BenchmarkResult(figures, tables)


def _on_categories(category_round: AttackRound, graph: MemoryGraph, profiles: Matrix) -> Runs:
    """Each method's figures for each seed, with the attribute's values as categories."""
    engine, features = category_round.attacker.engine, spectral_features(graph)
    truth = dense_matrix(engine, category_round.split.truth)
    scored = np.flatnonzero(truth.any(axis=1))
    truth = truth[scored]
    is_scorable = truth.any(axis=0) & ~truth.all(axis=0)

    def scored_figures(scores: Matrix) -> Figures:
        hits = truth[np.arange(len(truth)), scores[scored].argmax(axis=1)]
        pair = truth[:, is_scorable], scores[scored][:, is_scorable]
        auc = {"auc": float(roc_auc_score(*pair, average="weighted"))} if is_scorable.any() else {}
        return {"precision": float(hits.mean()), **auc}

    def stacked(seed: int) -> Figures:
        attacker = _with_seed(category_round.attacker, seed)
        signals = compute_signals(attacker, {})
        exposure = measure_exposure(
            measure(attacker, signals, category_round.split, {}).tallies["stacked"]
        )
        chances = dense_matrix(engine, signals["stacked"].scores) + attacker.training.shares
        return scored_figures(chances) | {"calibration_error": exposure.calibration_error}

    def smoothed(seed: int) -> Figures:
        scores = correct_and_smooth(graph, features, seed)
        return scored_figures(scores / np.maximum(np.abs(scores).sum(axis=1, keepdims=True), 1e-30))

    methods: dict[str, Callable[..., Figures]] = {"stacked": stacked}
    methods["correct-and-smooth"] = smoothed
    if profiles.size:
        methods["boosted-trees"] = lambda seed: scored_figures(
            boosting.boosted_chances(graph, profiles, seed)
        )
    return _run_seeds(methods, category_round.attacker.settings.seed)


def _on_numbers(
    number_round: AttackRound, graph: MemoryGraph, profiles: Matrix, rows: pa.Table
) -> Runs:
    """Each method's figures for each seed, with the attribute as a number to estimate."""
    engine, scale = number_round.attacker.engine, number_round.attacker.training.scale
    assert scale is not None
    numbers = numbers_of(rows, range(len(profiles)), scale)
    is_scored = dense_matrix(engine, number_round.split.truth).any(axis=1)
    known = np.where(is_scored, np.nan, numbers)

    def scored_figures(estimates: Matrix) -> Figures:
        truth, found = numbers[is_scored], estimates[is_scored]
        error = float(np.abs(truth - found).mean())
        return {"mean_absolute_error": error, "r_squared": float(r2_score(truth, found))}

    def stacked(seed: int) -> Figures:
        ranks = compute_signals(_with_seed(number_round.attacker, seed), {})["stacked"].ranks
        return scored_figures(scale.numbers(dense_matrix(engine, ranks)[:, 0] + 0.5))

    methods = {
        "stacked": stacked,
        "boosted-trees": lambda seed: scored_figures(
            boosting.boosted_numbers(graph, profiles, known, seed)
        ),
        "median": lambda _: scored_figures(np.full(len(numbers), np.nanmedian(known))),
    }
    return _run_seeds(methods, number_round.attacker.settings.seed)


def _with_seed(attacker: GraphAttacker, seed: int) -> GraphAttacker:
    workspace = attacker.engine.workspace.within(f"{attacker.label}seed {seed}")
    workspace.root.delete()
    engine = replace(attacker.engine, workspace=workspace)
    return replace(attacker, engine=engine, settings=replace(attacker.settings, seed=seed))


def _run_seeds(methods: Mapping[str, Callable[..., Figures]], first_seed: int) -> Runs:
    runs: Runs = {name: [] for name in methods}
    for seed in range(first_seed, first_seed + SEEDS):
        for name, method in methods.items():
            figures, seconds = timed(partial(method, seed))
            runs[name].append(figures | {"seconds": seconds})
    return runs


def _table(title: str, runs: Runs, main_figure: str) -> TextTable:
    names = list(runs["stacked"][0])
    rows = [
        [
            method,
            *(
                f"{mean(run[name] for run in seed_runs):.4g}" if name in seed_runs[0] else "-"
                for name in names
            ),
            " ".join(f"{run[main_figure]:.4g}" for run in seed_runs),
        ]
        for method, seed_runs in runs.items()
    ]
    header = [name.replace("_", " ") for name in ["method", *names, "each seed"]]
    return TextTable(f"{title}, as means of {SEEDS} seeds", header, rows)
