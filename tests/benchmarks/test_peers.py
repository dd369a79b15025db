"""The peers must be sound, or beating them would mean nothing."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from benchmarks import decoding
from benchmarks.peers import boosting
from benchmarks.peers.correct_and_smooth import correct_and_smooth, spectral_features
from benchmarks.peers.memory_graph import MemoryGraph
from benchmarks.targets import SingleWalk
from leakgauge.attributes.loading import load
from leakgauge.attributes.rounds import plan_attributes
from leakgauge.attributes.settings import InferSettings
from leakgauge.tables.reader import open_frame
from leakgauge.tables.schema import TARGETS
from networks import town
from running import run_here, summary_of


def test_the_graph_peers(spark, town_store, workspace):
    targets, settings = (
        open_frame(spark.createDataFrame(town().targets), TARGETS),
        InferSettings(attribute="city"),
    )
    attacker, _ = plan_attributes(load(town_store, targets, settings, workspace), settings)[
        0
    ].rounds[0]
    training = attacker.training
    graph, walks = MemoryGraph.of(attacker), town().walks()[training.values]
    assert np.array([SingleWalk(graph).votes(user) for user in range(20)]) == pytest.approx(
        walks[:20].to_numpy(), abs=1e-6
    )

    best = correct_and_smooth(graph, spectral_features(graph), 0).argmax(axis=1)
    guesses = town().targets.assign(
        value=[training.values[best[town().users.index(u)]] for u in town().targets.user]
    )
    assert len(guesses.merge(town().attributes)) / len(guesses) > 0.7


def test_box_and_the_linear_program_are_about_as_accurate():
    (result,) = decoding.box_beside_highs(40, 0).figures["results"].values()
    assert result["highs"]["accuracy"] == pytest.approx(result["box"]["accuracy"], abs=0.06)
    assert result["box"]["accuracy"] > 0.9


def test_the_accuracy_benchmark_scores_stacked_and_its_peer(spark, town_store, tmp_path):
    options = "--graph", town_store.location, "--out", tmp_path / "out"
    assert run_here(spark, "benchmark", "accuracy", *options) == 0
    results = summary_of(tmp_path / "out")["results"]
    assert list(results) == ["stacked", "correct-and-smooth", "boosted-trees"]
    assert all(0.75 < run["auc"] < 1 for runs in results.values() for run in runs)


def test_boosted_trees_find_a_number_in_the_profile_and_the_friends_means():
    random = np.random.default_rng(0)
    friends, trait = (
        sparse.random_array((2_000, 2_000), density=0.002, random_state=random) > 0,
        random.random(2_000),
    )
    numbers = trait + friends @ trait / np.maximum(friends.sum(axis=1), 1)
    rows = pd.DataFrame({"id": range(2_000), "attribute": "x", "value": trait.astype(str)})
    graph, known = (
        MemoryGraph(friends.astype(float), None, None),
        np.r_[[np.nan] * 500, numbers[500:]],
    )
    found = boosting.boosted_numbers(graph, boosting.profile_columns(rows, 2_000), known, 0)
    assert np.abs(found - numbers)[:500].mean() < 0.05


def test_the_shuffled_benchmark_removes_the_leak(spark, town_store, tmp_path):
    options = "--graph", town_store.location, "--scored=120", "--seeds=3", "--out", tmp_path / "out"
    assert run_here(spark, "benchmark", "shuffled", *options) == 0
    assert [run["risk"]["low"] for run in summary_of(tmp_path / "out")["results"]["120"]] == [0] * 3
