"""What `infer` finds: beside other attacks, and on both engines."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from statistics import mean
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.metrics import r2_score, roc_auc_score

import leakgauge
from benchmarks.measuring import Figures, Measured, call, open_store, tabulate, timed
from benchmarks.peers import graph_attacks as peers
from benchmarks.peers.graph_attacks import Matrix, MemoryGraph, read_rows
from benchmarks.settings import BenchmarkSettings
from leakgauge.outcome import Run
from leakgauge.report.page import TextTable
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.tables.numbers import likely_decimal, numbers_in, without_units

Runs = dict[str, list[Figures]]  # for each method, its figures with each seed

ACCURACY_SEEDS = 3
HOLDOUT = 0.25  # as in `infer`
# Public data sets are often sorted by their labels, which published results do not make use of.
AS_PEERS_SEE_IT = ("ids", "order", "direction")


def _infer(
    settings: BenchmarkSettings, run: Run, stage: str, **keywords: Any
) -> leakgauge.Result[Any]:
    audited = {"attribute": settings.attribute, "top_values": settings.values}
    return call(run, stage, leakgauge.infer, **audited, **keywords)


def accuracy(settings: BenchmarkSettings, run: Run) -> Measured:
    """All methods get the same training users, and are scored on the same targets.

    A seed changes only how a method divides its training users.
    """
    store = open_store(settings, run)
    users = pd.Index(read_rows(store, "vertices", "id", "user").sort_values("id").user)
    rows = read_rows(store, "attributes", "id", "attribute", "value")
    audited = rows[rows.attribute == settings.attribute]
    labelled = np.unique(audited["id"])
    is_held_out = np.random.default_rng(settings.seed).random(len(labelled)) < HOLDOUT
    targets = settings.targets or pd.DataFrame({"user": users[labelled[is_held_out]]})

    seeds = range(settings.seed, settings.seed + ACCURACY_SEEDS)
    options = {"graph": store, "targets": targets, "methods": "stacked", "risk": "average"}
    options["withheld"] = AS_PEERS_SEE_IT
    ours = {}
    for seed in seeds:
        stage = f"stacked with seed {seed}"
        with _infer(settings, run, stage, **options, top_k=settings.values, seed=seed) as result:
            ours[seed] = _StackedRun(result, users)
    first = ours[settings.seed]
    counts, is_number = first.summary["counts"], first.estimates is not None
    profiles = peers.profile_columns(rows[rows.attribute != settings.attribute], len(users))

    has_value = np.zeros(first.chances.shape, bool)
    modelled = audited[audited["value"].isin(first.values)]
    has_value[modelled["id"], first.values.get_indexer(modelled["value"])] = True
    graph = MemoryGraph.of(store, has_value & ~first.is_target[:, None])

    figures: Figures = {"counts": counts}
    tables = []
    if not is_number or counts["scored_users"] > counts["targets_left_out"]:
        is_scored = _scored(first.is_target & has_value.any(axis=1))
        figures["results"] = runs = _on_categories(ours, graph, profiles, has_value, is_scored)
        tables.append(_means(f"First guesses for {is_scored.sum():,} users", runs, "precision"))
    if is_number:
        numbers = _numbers(audited, len(users))
        is_scored = _scored(first.is_target & ~np.isnan(numbers))
        figures["as_a_number"] = runs = _on_numbers(ours, graph, profiles, numbers, is_scored)
        tables.append(
            _means(f"Estimates for {is_scored.sum():,} users", runs, "mean_absolute_error")
        )
    return Measured(figures, tables)


class _StackedRun:
    """What one run of `infer` made of its targets, in arrays with a row for each id."""

    def __init__(self, result: leakgauge.Result[Any], users: pd.Index) -> None:
        tables: dict[str, pd.DataFrame] = {
            name: table.where("method = 'stacked'").toPandas()
            for name, table in result.tables.items()
        }
        chances = tables["predictions"].pivot(index="user", columns="value", values="score")
        self.summary = result.summary
        self.values: pd.Index = chances.columns
        self.is_target: NDArray[np.bool_] = users.isin(chances.index)
        self.chances: Matrix = chances.reindex(users).to_numpy()
        self.estimates: Any = None  # unless the attribute is a number
        if "estimates" in tables:
            self.estimates = (
                tables["estimates"].set_index("user").estimate.reindex(users).to_numpy()
            )


def _scored(is_scored: NDArray[np.bool_]) -> NDArray[np.bool_]:
    if is_scored.sum() < LEAST_PEOPLE:
        raise leakgauge.InputError(
            f"fewer than {LEAST_PEOPLE} targets have a known value to score on"
        )
    return is_scored


def _numbers(rows: pd.DataFrame, users: int) -> Matrix:
    """Each user's number: the mean of several, or NaN."""
    texts = without_units(pa.chunked_array([rows["value"]]))
    numbers = pd.Series(numbers_in(texts, likely_decimal(texts)), rows["id"])
    return np.asarray(numbers.groupby("id").mean().reindex(range(users)))


def _on_categories(
    ours: Mapping[int, _StackedRun],
    graph: MemoryGraph,
    profiles: Matrix,
    has_value: NDArray[np.bool_],
    is_scored: NDArray[np.bool_],
) -> Runs:
    truth, features = has_value[is_scored], peers.spectral_features(graph)
    is_scorable = truth.any(axis=0) & ~truth.all(axis=0)

    def judge(scores: Matrix) -> Figures:
        hits = truth[np.arange(len(truth)), scores[is_scored].argmax(axis=1)]
        pair = truth[:, is_scorable], scores[is_scored][:, is_scorable]
        auc = {"auc": float(roc_auc_score(*pair, average="weighted"))} if is_scorable.any() else {}
        return {"precision": float(hits.mean()), **auc}

    def smoothed(seed: int) -> Matrix:
        scores = peers.correct_and_smooth(graph, features, seed)
        return np.asarray(scores / np.maximum(np.abs(scores).sum(axis=1, keepdims=True), 1e-30))

    stacked = [
        judge(own.chances)
        | {"calibration_error": own.summary["exposure"]["calibration_error"]}
        | {"seconds": own.summary["timings"]["total"]}
        for own in ours.values()
    ]
    methods: dict[str, Callable[[int], Matrix]] = {"correct-and-smooth": smoothed}
    if profiles.size:
        methods["boosted-trees"] = partial(peers.boosted_chances, graph, profiles)
    return {"stacked": stacked} | _run_peers(methods, judge, list(ours))


def _on_numbers(
    ours: Mapping[int, _StackedRun],
    graph: MemoryGraph,
    profiles: Matrix,
    numbers: Matrix,
    is_scored: NDArray[np.bool_],
) -> Runs:
    known = np.where(is_scored, np.nan, numbers)

    def judge(estimates: Matrix) -> Figures:
        truth, found = numbers[is_scored], estimates[is_scored]
        error = float(np.abs(truth - found).mean())
        return {"mean_absolute_error": error, "r_squared": float(r2_score(truth, found))}

    stacked = [
        judge(own.estimates) | {"seconds": own.summary["timings"]["total"]} for own in ours.values()
    ]
    methods: dict[str, Callable[[int], Matrix]] = {
        "boosted-trees": partial(peers.boosted_numbers, graph, profiles, known),
        "median": lambda _: np.full(len(numbers), np.nanmedian(known)),
    }
    return {"stacked": stacked} | _run_peers(methods, judge, list(ours))


def _run_peers(
    methods: Mapping[str, Callable[[int], Matrix]],
    judge: Callable[[Matrix], Figures],
    seeds: list[int],
) -> Runs:
    runs: Runs = {name: [] for name in methods}
    for name, method in methods.items():
        for seed in seeds:
            found, seconds = timed(partial(method, seed))
            runs[name].append(judge(found) | {"seconds": seconds})
    return runs


def _means(title: str, runs: Runs, main_figure: str) -> TextTable:
    means = {
        method: {name: mean(run[name] for run in by_seed) for name in by_seed[0]}
        | {"each_seed": " ".join(f"{run[main_figure]:.4g}" for run in by_seed)}
        for method, by_seed in runs.items()
    }
    formats = dict.fromkeys(runs["stacked"][0], ".4g") | {"each_seed": ""}
    return tabulate(f"{title}, as means of {ACCURACY_SEEDS} seeds", "method", means, formats)


def engines(settings: BenchmarkSettings, run: Run) -> Measured:
    """Whether both engines make the same first guesses, for every method."""
    options = {"graph": open_store(settings, run), "targets": settings.targets, "methods": "all"}
    guesses, summaries = {}, {}
    for engine in ("task", "tiled"):
        stage = f"infer on the {engine} engine"
        with _infer(settings, run, stage, **options, top_k=1, engine=engine) as result:
            rows: pd.DataFrame = result.tables["predictions"].toPandas()
        guesses[engine] = rows.set_index(["method", "user"])["value"].sort_index()
        summaries[engine] = result.summary
    agreement = (guesses["task"] == guesses["tiled"]).groupby("method").mean().to_dict()
    seconds = {engine: summary["timings"]["total"] for engine, summary in summaries.items()}
    precision = {
        engine: {
            name: method["top_k"][0]["precision"]["estimate"]
            for name, method in summary["methods"].items()
            if method["top_k"]
        }
        for engine, summary in summaries.items()
    }
    by_method = {
        name: {"same_first_guess": agreement[name]}
        | {f"right_on_{engine}": right[name] for engine, right in precision.items() if right}
        for name in summaries["task"]["methods"]
    }
    title = (
        f"The task engine took {seconds['task']:.1f} s, and the tiled one {seconds['tiled']:.1f} s"
    )
    formats = {"same_first_guess": ".2%", "right_on_task": ".3f", "right_on_tiled": ".3f"}
    trusted = {engine: summary["trusted"] for engine, summary in summaries.items()}
    return Measured(
        {"agreement": agreement, "precision": precision, "seconds": seconds, "trusted": trusted},
        [tabulate(title, "method", by_method, formats)],
    )
