import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from benchmarks.peers.memory_graph import sparse_matrix
from leakgauge.attributes.defend import utility
from leakgauge.attributes.defend.trials import RemedyTrials
from leakgauge.attributes.loading import load
from leakgauge.attributes.settings import DefendSettings


def test_the_figures_of_use_equal_those_of_dense_matrices(town_store, workspace, monkeypatch):
    monkeypatch.setattr(utility, "SAMPLED_USERS", 1_000)
    settings = DefendSettings(attribute="city", methods=("social",))
    trials = RemedyTrials(load(town_store, None, settings, workspace), settings)
    trials.undefended()
    found, shape = trials.run("hide-both", 0.4).utility, town_store.shape
    versions = [trials.tables(trials.engine, kind, 0.4) for kind in ("none", "hide-both")]
    friends, likes = (
        [sparse_matrix(trials.engine, tables[name], width).toarray() != 0 for tables in versions]
        for name, width in [("edges", shape.users), ("behaviors", shape.items)]
    )

    def correlation(pair):
        return np.corrcoef(np.log1p([matrix.sum(axis=0) for matrix in pair]))[0, 1]

    def nearest(liked):
        scores = liked @ cosine_similarity(liked.T)
        return (scores >= np.sort(scores)[:, [-10]]) & (scores > 0)

    assert (found.degrees, found.item_popularity) == pytest.approx(
        (correlation(friends), correlation(likes))
    )
    before, after = map(nearest, likes)
    assert found.nearest_items == pytest.approx((before & after).sum() / before.sum(), abs=0.01)
    assert found.value_shares == 1
