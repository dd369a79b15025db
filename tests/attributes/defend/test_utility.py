import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import cosine_similarity

import leaks
from leakgauge.attributes.defend import uses, utility
from networks import town


def measured(trials, kind, level):
    release, original = trials.release(kind, level), trials.original
    meter = utility.UtilityMeter(trials.engine, original.graph.links, original.tables, 0)
    return meter.measure(trials.engine, release.graph.links, release.change.tables), release.graph


def test_the_figures_of_use_equal_those_of_dense_matrices(trials_of, monkeypatch):
    monkeypatch.setattr(uses, "NEAREST_USERS", 1_000)
    trials = trials_of(vars(town()), attribute="city", chunk_rows=64)
    found, released = measured(trials, "hide-both", 0.4)
    engine, shape = trials.engine, released.links.shape

    def dense(table, width):
        return sparse.vstack([part.matrix(width) for part in engine.fetch(table)]).toarray() != 0

    friends, likes = (
        [dense(getattr(graph.links, name), width) for graph in (trials.original.graph, released)]
        for name, width in [("friends", shape.users), ("behaviors", shape.items)]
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
    closed = [
        np.trace(each @ each @ each) / (each.sum(0) @ (each.sum(0) - 1))
        for each in (1.0 * f for f in friends)
    ]
    assert [found.original_clustering_coefficient, found.clustering_coefficient] == pytest.approx(
        closed, abs=1e-6
    )


def test_hiding_nearly_everything_is_no_longer_called_useful(trials_of):
    found = measured(trials_of(leaks.clubs(np.random.default_rng(0))), "hide-both", 0.99)[0]
    assert found.original_communities > 0.8
    assert found.original_recall > 2 * found.popularity_recall
    assert (found.is_useless, found.clustering < 0.1) == (True, True)


def test_a_recommender_gains_nothing_where_likes_are_random(trials_of):
    """So no held-out row reaches its training, wherever `blend` has put that."""
    random = np.random.default_rng(0)
    tables = leaks.background(random, 1_000, likes=30)
    tables["profiles"] = leaks.profiles(secret=random.choice(["a", "b"], 1_000))
    found = measured(trials_of(tables), "blend", 2)[0]
    by_chance = uses.RECOMMENDATIONS / (200 - 23)  # of the items that a user is not known to like
    assert [found.recall, found.original_recall] == pytest.approx([by_chance] * 2, abs=0.02)
    assert found.mean_gain is None


def test_a_large_graph_is_measured_on_users_who_lie_close_together(trials_of, monkeypatch):
    trials = trials_of(leaks.clubs(np.random.default_rng(0), 2_000))
    whole = measured(trials, "hide-behaviors", 0.1)[0]
    for name, most in {"MAX_EDGES": 4_000, "MAX_LEARNED_ROWS": 15_000}.items():
        monkeypatch.setattr(utility, name, most)
    sampled = measured(trials, "hide-behaviors", 0.1)[0]
    assert sampled != whole
    assert sampled.original_recall == pytest.approx(whole.original_recall, rel=0.2)
    assert sampled.clustering_coefficient == pytest.approx(whole.clustering_coefficient, rel=0.5)


def test_the_values_shares_are_kept_but_for_their_total_variation_distance():
    assert utility.shares_kept([50, 30, 20], [2, 6, 2]) == pytest.approx(0.7)
