"""The peers must be sound, or beating them would mean nothing."""

import numpy as np
import pytest

from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.split import split_labels
from leakgauge.benchmarks import accuracy, decoding
from leakgauge.benchmarks.memory_graph import MemoryGraph
from leakgauge.benchmarks.targets import Walker
from networks import town


def test_the_graph_peers(spark, town_store, workspace):
    targets = spark.createDataFrame(town().targets)
    training = split_labels(
        town_store, targets, InferSettings(attribute="city"), workspace
    ).training
    graph, walks = MemoryGraph.of(town_store, training), town().walks()[training.values]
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
