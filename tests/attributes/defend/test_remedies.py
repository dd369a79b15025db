from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import chisquare

from leakgauge.attributes.defend.remedies import ITEM_SHRINKAGE, REMEDIES, item_strengths
from leakgauge.attributes.defend.settings import DefendSettings
from leakgauge.attributes.defend.trials import RemedyTrials
from networks import town


def test_each_remedy_changes_its_share_and_the_revealing_ones_choose_well(loaded_town):
    trials = RemedyTrials(loaded_town, DefendSettings(attribute="city"))

    def rows(table):
        chunks = trials.engine.fetch(table)
        return {pair for chunk in chunks for pair in zip(chunk.ids, chunk.columns, strict=True)}

    left = {}
    for kind, remedy in REMEDIES.items():
        changed = remedy.change(trials.engine, trials.original, remedy.tables, 0.5)
        assert ("validation" in changed) == (
            kind in ("hide-revealing-behaviors", "hide-revealing-both")
        )
        for name in remedy.tables:
            left[kind], whole = rows(changed[name]), rows(trials.original.tables[name])
            assert len(left[kind]) / len(whole) == pytest.approx(
                1.45 if kind == "decoys" else 0.5, abs=0.09
            )
            assert left[kind] > whole if kind == "decoys" else left[kind] < whole
            assert name != "edges" or left[kind] == {pair[::-1] for pair in left[kind]}

    friends = town().adjacency() + np.eye(len(town().users))
    shared, sizes = friends @ friends, friends.sum(0)
    overlap = shared / (sizes[:, None] + sizes - shared)
    kept = [
        np.mean([overlap[pair] for pair in left[kind]])
        for kind in ("hide-revealing-edges", "hide-edges")
    ]
    assert kept[0] < 0.85 * kept[1]
    items = [
        len({item for _, item in left[kind]})
        for kind in ("hide-revealing-behaviors", "hide-behaviors")
    ]
    assert items[0] < 30 < items[1]


def test_an_items_strength_follows_from_its_chi_squared_statistic():
    holders, shares = np.array([[30, 2, 8], [5, 3, 2], [0, 0, 0]]), np.array([0.5, 0.3, 0.2])
    expected = [
        (chisquare(row, row.sum() * shares).statistic - 2) / (row.sum() + ITEM_SHRINKAGE)
        for row in holders[:2]
    ]
    assert np.sinh(item_strengths(holders, shares) / 100) / 20 == pytest.approx([*expected, 0])


def test_those_who_are_scored_stand_for_everyone_though_half_chose_the_items(loaded_town):
    settings = DefendSettings(attribute="city", methods="social", folds=2, risk="average")
    trials = RemedyTrials(replace(loaded_town, targets=None), settings)
    saved = trials._audit(trials.engine, REMEDIES["hide-revealing-behaviors"], 0.1)
    headline = saved["figures"]["headline"]
    assert headline["scored"] < 0.7 * len(town().users)
    assert headline["people"] == round(headline["right"] * len(town().users))
