"""The peers must be sound, or beating them would mean nothing."""

import numpy as np
import pytest

from leakgauge.attributes.audit import prepare
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.setups import load
from leakgauge.benchmarks import accuracy, decoding
from leakgauge.benchmarks.memory_graph import MemoryGraph
from leakgauge.benchmarks.targets import Walker
from leakgauge.tables.reader import Table
from leakgauge.tables.schema import TARGETS
from networks import town
from running import run_here, summary_of


def test_the_graph_peers(spark, town_store, workspace):
    targets, settings = (
        Table.of(spark.createDataFrame(town().targets), TARGETS),
        InferSettings(attribute="city"),
    )
    attacker, _ = prepare(load(town_store, targets, settings, workspace), settings)
    training = attacker.training
    graph, walks = MemoryGraph.of(attacker), town().walks()[training.values]
    assert np.array([Walker(graph).votes(user) for user in range(20)]) == pytest.approx(
        walks[:20].to_numpy(), abs=1e-6
    )

    best = accuracy.correct_and_smooth(graph, accuracy._features(graph), 0).argmax(axis=1)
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
    assert list(results) == ["stacked", "correct-and-smooth"]
    assert all(0.75 < run["precision"] < 1 for runs in results.values() for run in runs)
