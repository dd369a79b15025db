from itertools import product

import numpy as np
import pandas as pd
import pytest

import leakgauge
from leakgauge.attributes.methods.loopy import equation_3


def test_basic_equals_enumeration_on_a_tree(spark):
    edges, labels, w = (
        [(0, 1), (1, 2), (1, 3), (3, 4), (3, 5), (5, 6)],
        {0: "a", 4: "b", 6: "a"},
        0.8,
    )
    tables = {
        "edges": pd.DataFrame(edges, columns=["src", "dst"]),
        "attributes": pd.DataFrame(labels.items(), columns=["user", "value"]).assign(attribute="x"),
        "targets": pd.DataFrame({"user": [1, 2, 3, 5]}),
    }
    frames = {name: spark.createDataFrame(table) for name, table in tables.items()}
    with leakgauge.infer(**frames, attribute="x", methods="basic", homophily=w - 0.5) as result:
        rows = result.predictions.where("method = 'basic' and value = 'a'").toPandas()
    assert result.propagation["basic"].converged

    states = np.array(list(product([0, 1], repeat=7)))
    priors = np.array([{"a": 0.9, "b": 0.1, None: 0.5}[labels.get(user)] for user in range(7)])
    weights = np.where(states, priors, 1 - priors).prod(axis=1)
    for u, v in edges:
        weights *= np.where(states[:, u] == states[:, v], w, 1 - w)
    expected = weights @ states / weights.sum()
    assert rows.score.to_numpy() == pytest.approx(expected[rows.user.astype(int)], abs=1e-5)


def test_a_hubs_message_stays_finite():
    beliefs = np.array([3e6, -3e6], np.float32)
    assert equation_3(0.3, beliefs, beliefs * 0) == pytest.approx([np.log(4), -np.log(4)])
    assert np.isfinite(equation_3(0.5, beliefs, beliefs * 0)).all()
