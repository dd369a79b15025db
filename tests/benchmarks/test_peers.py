"""The peers must be sound, or beating them would mean nothing."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from benchmarks.decoding import box_beside_highs
from benchmarks.peers import graph_attacks
from benchmarks.peers.graph_attacks import MemoryGraph, SingleWalk
from networks import town


def test_the_walk_is_vials_and_correct_and_smooth_finds_the_cities(town_store):
    users, targets, attributes = town().users, town().targets, town().attributes
    known = attributes[(attributes.attribute == "city") & ~attributes.user.isin(targets.user)]
    labels = pd.crosstab(known.user, known.value).reindex(users, fill_value=0) > 0
    graph = MemoryGraph.of(town_store, labels.to_numpy())
    votes = np.array([SingleWalk(graph).votes(user) for user in range(20)])
    assert votes == pytest.approx(town().walks()[labels.columns][:20].to_numpy(), abs=1e-6)

    scores = graph_attacks.correct_and_smooth(graph, graph_attacks.spectral_features(graph), 0)
    best = pd.Series(labels.columns[scores.argmax(axis=1)], users)
    guesses = targets.assign(value=best[targets.user].to_numpy())
    assert len(guesses.merge(attributes)) / len(guesses) > 0.7


def test_box_and_the_linear_program_are_about_as_accurate():
    (result,) = box_beside_highs(40, 0).values()
    assert result["highs"]["accuracy"] == pytest.approx(result["box"]["accuracy"], abs=0.06)
    assert result["box"]["accuracy"] > 0.9


def test_boosted_trees_find_a_number_in_the_profile_and_the_friends_means():
    random = np.random.default_rng(0)
    friends = sparse.random_array((2_000, 2_000), density=0.002, random_state=random) > 0
    trait = random.random(2_000)
    numbers = trait + friends @ trait / np.maximum(friends.sum(axis=1), 1)
    rows = pd.DataFrame({"id": range(2_000), "attribute": "x", "value": trait.astype(str)})
    graph = MemoryGraph(friends.astype(float), None, None)
    known = np.r_[[np.nan] * 500, numbers[500:]]
    profiles = graph_attacks.profile_columns(rows, 2_000)
    found = graph_attacks.boosted_numbers(graph, profiles, known, 0)
    assert np.abs(found - numbers)[:500].mean() < 0.05
