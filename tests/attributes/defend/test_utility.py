import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import cosine_similarity

from leakgauge.attributes.defend import utility
from leakgauge.attributes.defend.remedies import hide_at_random
from leakgauge.attributes.defend.settings import DefendSettings
from leakgauge.attributes.defend.trials import RemedyTrials


def test_the_figures_of_use_equal_those_of_dense_matrices(loaded_town, monkeypatch):
    monkeypatch.setattr(utility, "SAMPLED_USERS", 1_000)
    original = RemedyTrials(
        loaded_town, DefendSettings(attribute="city", methods="social")
    ).original
    engine, shape = original.engine, original.shape
    changed = hide_at_random(engine, original, ["edges", "behaviors"], 0.4)
    found = utility.UtilityMeter(original).measure(engine, changed)

    def dense(table, width):
        return sparse.vstack([part.matrix(width) for part in engine.fetch(table)]).toarray() != 0

    friends, likes = (
        [dense(tables[name], width) for tables in (original.tables, changed)]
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


def test_the_values_shares_are_kept_but_for_their_total_variation_distance():
    assert utility.shares_kept([50, 30, 20], [2, 6, 2]) == pytest.approx(0.7)
