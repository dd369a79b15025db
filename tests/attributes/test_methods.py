from itertools import product

import numpy as np
import pandas as pd
import pytest

from leakgauge import InputError
from leakgauge.attributes.methods import (
    ATTACKS,
    choose_rule,
    choose_stopping,
    equation_3,
    run_methods,
)
from leakgauge.attributes.rounds import plan_attributes
from leakgauge.attributes.settings import BASELINE, METHODS, InferSettings
from leakgauge.graph.network import GraphShape
from leakgauge.graph.propagation import HomophilyRule
from networks import town

# A star with 100 leaves.
STAR = GraphShape(101, 101, 100, 0, 0, max_degree=100, spectral_radius=10.0, chunk_rows=64)


@pytest.mark.parametrize(
    ("options", "strength", "clipped"),
    [
        ({}, 0.025, False),
        ({"homophily": "max-degree"}, 0.00495, False),
        ({"homophily": "average-degree"}, 0.2525, True),
        ({"as_published": True}, 0.2525, False),
        ({"homophily": 0.049}, 0.049, False),
        ({"homophily": 0.3, "clip": True}, 0.3, True),
    ],
)
def test_rules(options, strength, clipped):
    rule = choose_rule(InferSettings(attribute="a", **options), STAR)
    assert rule == HomophilyRule(pytest.approx(strength), clipped)


def test_a_diverging_number_is_refused_with_the_bound():
    with pytest.raises(InputError, match=r"Theorem 2 needs it below 0\.05 "):
        choose_rule(InferSettings(attribute="a", homophily=0.05), STAR)


def test_the_published_version_runs_ten_steps():
    stopping = choose_stopping(InferSettings(attribute="a", as_published=True))
    assert (stopping.max_steps, stopping.early) == (10, False)


def scores_of(loaded, method, **options):
    (plan,) = plan_attributes(loaded, InferSettings(methods=method, **options))
    scores = run_methods(plan.categories[0].attacker)[method]
    return scores, scores.reported(np.vstack(loaded.engine.fetch(scores.matrix)))


def test_every_attack_has_a_definition_and_a_meaning():
    assert {BASELINE, *ATTACKS} == set(METHODS)


@pytest.mark.parametrize("method", ["behavior", "social", "ensemble", "attriinfer", "vial"])
def test_each_method_equals_liblinear_and_a_dense_solve(loaded_town, method):
    homophily = 0.25 / np.linalg.eigvalsh(town().adjacency())[-1]
    expected = {
        "behavior": lambda: town().priors(True) + 0.5,
        "social": lambda: town().posteriors(False, homophily),
        "ensemble": lambda: np.maximum(expected["behavior"](), expected["social"]() + 0.5),
        "attriinfer": lambda: town().posteriors(True, homophily),
        "vial": town().walks,
    }
    scores, reported = scores_of(loaded_town, method, attribute="city")
    np.testing.assert_allclose(
        reported, expected[method](), atol=1e-6 if method == "vial" else 4e-3
    )
    assert not scores.caveats


@pytest.mark.parametrize("method", ["ensemble", "basic", "attriinfer"])
@pytest.mark.parametrize("limit", ["max_steps", "prior_iterations"])
def test_a_method_is_doubted_if_any_step_of_it_stops_short(loaded_town, method, limit):
    (caveat,) = scores_of(loaded_town, method, attribute="city", **{limit: 1})[0].caveats
    assert (caveat.severity, limit.replace("_", "-") in caveat.text) == ("doubt", True)


def test_basic_equals_enumeration_on_a_tree(in_memory):
    edges = [(0, 1), (1, 2), (1, 3), (3, 4), (3, 5), (5, 6)]
    labels, w = {0: "a", 4: "b", 6: "a"}, 0.8
    loaded = in_memory(
        edges=pd.DataFrame(edges, columns=["src", "dst"]),
        attributes=pd.DataFrame(labels.items(), columns=["user", "value"]).assign(attribute="x"),
        targets=pd.DataFrame({"user": [1, 2, 3, 5]}),
    )
    scores, reported = scores_of(loaded, "basic", attribute="x", homophily=w - 0.5)
    assert scores.trace.converged

    states = np.array(list(product([0, 1], repeat=7)))
    priors = np.array([{"a": 0.9, "b": 0.1, None: 0.5}[labels.get(user)] for user in range(7)])
    weights = np.where(states, priors, 1 - priors).prod(axis=1)
    for u, v in edges:
        weights *= np.where(states[:, u] == states[:, v], w, 1 - w)
    expected = weights @ states / weights.sum()
    assert reported[:, 0] == pytest.approx(expected, abs=1e-5)


def test_a_hubs_message_stays_finite():
    beliefs = np.array([3e6, -3e6], np.float32)
    assert equation_3(0.3, beliefs, beliefs * 0) == pytest.approx([np.log(4), -np.log(4)])
    assert np.isfinite(equation_3(0.5, beliefs, beliefs * 0)).all()
