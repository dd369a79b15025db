import numpy as np
import pytest
from scipy.stats import chisquare

import leaks
from leakgauge.attributes.defend.remedies import ITEM_SHRINKAGE, REMEDIES, item_strengths
from networks import town


def links(trials, table, release=None):
    rows = trials.rows(table, release)
    return set(map(tuple, rows.filter(["user", "name"]).to_numpy()))


def test_each_remedy_changes_its_share_and_the_revealing_ones_choose_well(trials_of):
    trials, left = trials_of(vars(town()), attribute="city", chunk_rows=64), {}
    for kind, remedy in REMEDIES.items():
        for name in remedy.tables:
            release = trials.release(kind, 0.5)
            assert bool(release.change.is_unseen) == (
                kind in ("hide-revealing-behaviors", "hide-revealing-both")
            )
            left[kind], whole = links(trials, name, release), links(trials, name)
            assert len(left[kind]) / len(whole) == pytest.approx(
                1.45 if kind == "decoys" else 0.5, abs=0.09
            )
            assert left[kind] > whole if kind == "decoys" else left[kind] < whole

    friends, place = town().adjacency() + np.eye(len(town().users)), town().users.index
    shared, sizes = friends @ friends, friends.sum(0)
    overlap = shared / (sizes[:, None] + sizes - shared)
    kept = [
        np.mean([overlap[place(one), place(other)] for one, other in left[kind]])
        for kind in ("hide-revealing-edges", "hide-edges")
    ]
    assert kept[0] < 0.85 * kept[1]
    items = [
        len({item for _, item in left[kind]})
        for kind in ("hide-revealing-behaviors", "hide-behaviors")
    ]
    assert items[0] < 30 < items[1]


@pytest.mark.parametrize(("kind", "share"), [("decoys", 2), ("hide-behaviors", 0.5)])
def test_unchanged_rows_get_the_same_treatment_under_one_key_and_only_then(trials_of, kind, share):
    tables = leaks.clubs(np.random.default_rng(0), 400)
    later = tables | {
        "behaviors": tables["behaviors"]
        .query("user >= 4 and item != 7")
        .sample(frac=0.99, random_state=0)
    }
    later = {
        name: rows.query("src >= 4" if name == "edges" else "user >= 4")
        for name, rows in later.items()
    }
    first, second = trials_of(tables), trials_of(later)
    real, before = (
        links(first, "behaviors"),
        links(first, "behaviors", first.release(kind, share, "key")),
    )
    treated = before - real or before
    same, other = (
        links(second, "behaviors", second.release(kind, share, key)) for key in ("key", "another")
    )
    assert len(treated & same) / len(treated) > 0.93
    assert len(treated & other) / len(treated) < 0.6


def test_a_decoy_has_further_cells_like_its_users_real_rows(trials_of):
    tables = leaks.clubs(np.random.default_rng(0), 300)
    tables["behaviors"] = tables["behaviors"].assign(device=lambda rows: rows.user * 7)
    trials = trials_of(tables)
    rows = trials.rows("behaviors", trials.release("decoys", 1))
    assert (rows.filter(like="further").squeeze().astype(int) == 7 * rows.user.astype(int)).all()


def test_those_who_are_scored_stand_for_everyone_though_half_chose_the_items(trials_of):
    tables = {name: rows for name, rows in vars(town()).items() if name != "targets"}
    trials = trials_of(tables, attribute="city", methods="social", folds=2, risk="average")
    headline = trials.judged(trials.release("hide-revealing-behaviors", 0.1))[1].headline
    assert headline.scored < 0.7 * len(town().users)
    assert headline.people == round(headline.right * len(town().users))


def test_an_items_strength_follows_from_its_chi_squared_statistic():
    holders, shares = np.array([[30, 2, 8], [5, 3, 2], [0, 0, 0]]), np.array([0.5, 0.3, 0.2])
    expected = [
        (chisquare(row, row.sum() * shares).statistic - 2) / (row.sum() + ITEM_SHRINKAGE)
        for row in holders[:2]
    ]
    assert np.sinh(item_strengths(holders, shares) / 100) / 20 == pytest.approx([*expected, 0])
