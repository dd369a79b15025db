import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from sklearn.preprocessing import normalize

import leaks
from leakgauge.attributes.defend import blend
from leakgauge.attributes.defend.dealing import deal
from leakgauge.attributes.defend.groups import form_groups


def form(chances, taste, communities, size, matched):
    telling = chances.argmax(axis=1)  # another way of finding communities, which must lose
    rest = taste, np.column_stack([telling, communities]), size
    return form_groups(
        chances, *rest, shares=chances.mean(axis=0), community_risk=0.1, matched=matched
    )


@given(st.integers(1, 150), st.integers(2, 20), st.integers(1, 6), st.integers(0, 99))
def test_everyone_gets_a_group_of_at_least_the_size(users, size, communities, seed):
    random = np.random.default_rng(seed)
    chances = random.dirichlet([20, 20, 20], users).astype(np.float32)
    taste, own = random.normal(size=(users, 4)), random.integers(communities, size=users)
    leaders = form(chances, taste, own, size, matched=8)
    assert (leaders[leaders] == leaders).all()
    assert np.unique(leaders, return_counts=True)[1].min() >= min(size, users)


def grouped(secret, clubs, communities):
    random = np.random.default_rng(0)
    chances = (0.1 + 0.8 * np.eye(2)[secret]).astype(np.float32)
    taste = np.column_stack([np.eye(8)[clubs], 3 * secret]) + random.normal(
        0, 0.05, (len(clubs), 9)
    )
    leaders = form(chances, taste, communities, 6, matched=64)
    return pd.DataFrame({"secret": secret, "club": clubs, "community": communities}).groupby(
        leaders
    )


def test_groups_are_balanced_in_the_secret_and_alike_in_all_else():
    users = np.arange(960)
    groups = grouped(users % 2, users // 2 % 8, users // 480)
    assert set(groups.secret.sum()) == {3}
    assert set(groups.community.nunique()) == {1}
    assert (groups.club.nunique() == 1).mean() > 0.9


def test_communities_that_tell_the_secret_are_mixed():
    users = np.arange(960)
    assert set(grouped(users % 2, users // 2 % 8, users % 2).secret.sum()) == {3}


@pytest.mark.parametrize("table", ["behaviors", "edges"])
def test_tastes_are_those_of_a_dense_svd(in_memory, monkeypatch, table):
    monkeypatch.setattr(blend, "TASTE_COLUMNS", 8)  # as many as there are clubs
    monkeypatch.setattr(blend, "TASTE_ROUNDS", 30)
    loaded = in_memory(**leaks.clubs(np.random.default_rng(0), 400, leak=0))
    engine, links = loaded.engine, loaded.graph.links
    pieces = engine.fetch(links.friends if table == "edges" else links.behaviors)
    rows = normalize(np.vstack([each.matrix(400).toarray() > 0 for each in pieces]))
    vectors, sizes, _ = np.linalg.svd(rows)
    expected = normalize(vectors[:, :8] * sizes[:8])
    found = np.vstack(engine.fetch(blend._taste(engine, links, table, seed=0)))[:, :-1]
    assert np.abs(found @ found.T - expected @ expected.T).max() < 0.02


def test_no_member_is_likelier_than_another_to_get_a_subject():
    random, one = np.random.default_rng(0), np.ones(1, np.int64)
    takers = []
    for _ in range(600):
        marks = random.integers(2**63, size=5).astype(np.uint64)
        bounds, room = np.array([0, 4]), np.ones(4, np.int64)
        takers += [*deal(bounds, marks[:4], room, one - 1, marks[4:], 2 * one, -one)]
    assert chisquare(np.bincount(takers)).pvalue > 0.01


@pytest.fixture(scope="module")
def detailed():
    """With ratings, repeats, columns that do and do not go by user, and several languages."""
    random = np.random.default_rng(0)
    tables = leaks.clubs(random, 600)
    likes = pd.concat([tables["behaviors"], tables["behaviors"][:300]])
    tables["behaviors"] = likes.assign(
        value=random.choice([1, 3, 5, np.nan], len(likes)),
        shop=random.choice(["web", "app", None], len(likes)),
        time=1_700_000_000 + 9_999 * likes.user + random.integers(99, size=len(likes)),
    )
    edges = pd.concat(
        [tables["edges"], tables["edges"][:50].rename(columns={"src": "dst", "dst": "src"})]
    )
    tables["edges"] = edges.assign(weight=random.integers(9, size=len(edges)))
    spoken = {"user": random.integers(600, size=900), "value": random.choice([*"abcdef"], 900)}
    tables["attributes"] = pd.DataFrame(spoken).assign(attribute="language").drop_duplicates()
    return tables


@pytest.fixture(scope="module")
def blended(trials_of, detailed):
    trials = trials_of(detailed, directed=True, chunk_rows=128)
    return trials, trials.release("blend", 6)


def with_groups(trials, release, table, rows):
    groups = np.concatenate(trials.engine.fetch(release.change.groups[table]))
    further = {name: f"cell {at}" for at, name in enumerate(rows.filter(like="further"))}
    rows = rows.rename(columns=further).assign(group=groups[rows["id"]])
    return rows.assign(theirs=groups[rows["other"]]) if table == "edges" else rows


def tally(rows, *columns):
    return rows.astype(str).value_counts([*columns]).to_dict()


def test_the_rows_of_a_graph_are_those_of_its_tables(blended, detailed):
    rows, likes = blended[0].rows("behaviors"), detailed["behaviors"]
    rows["value"] = rows["value"].where(rows["is_rated"])
    ours = tally(rows, "user", "name", "value", *rows.filter(like="further"))
    assert ours == tally(likes, "user", "item", "value", "shop", "time")
    rows = blended[0].rows("edges")
    assert tally(rows, "user", "name", *rows.filter(like="further")) == tally(
        detailed["edges"], "src", "dst", "weight"
    )


def test_each_group_keeps_its_likes_and_its_numbers_of_them(blended):
    trials, release = blended
    before, after = (
        with_groups(*blended, "behaviors", trials.rows("behaviors", each))
        for each in (None, release)
    )
    for columns in [("name", "value", "is_rated", "cell 0", "link"), ("cell 1",)]:
        assert tally(before, "group", *columns) == tally(after, "group", *columns)
    assert release.graph.links.shape.behaviors == trials.original.graph.links.shape.behaviors
    counts = [np.sort(rows.groupby("id").name.nunique()) for rows in (before, after)]
    assert np.abs(counts[0] - counts[1]).sum() < 0.01 * len(before)
    assert ((after["link"].to_numpy() >> 32) == after["id"]).mean() == pytest.approx(
        1 / 6, abs=0.02
    )


def test_times_that_would_sort_a_pool_back_to_its_owners_are_dealt_apart(blended):
    trials, release = blended
    rows = with_groups(*blended, "behaviors", trials.rows("behaviors", release))
    by_time = (rows["cell 1"].astype(int) - 1_700_000_000) // 9_999
    owners = trials.names("user").astype(int)[rows["link"].to_numpy() >> 32].to_numpy()
    assert (release.change.dealt_apart, (by_time == owners).mean() < 0.25) == (
        ["behaviors.time"],
        True,
    )


def test_friendships_keep_their_groups_direction_and_cells(blended):
    trials, release = blended
    before, after = (
        with_groups(*blended, "edges", trials.rows("edges", each)) for each in (None, release)
    )
    assert len(after) > 0.99 * len(before)
    columns = "link", "group", "theirs", "cell 0"
    assert tally(after, *columns).items() <= tally(before, *columns).items()
    assert release.graph.links.shape.edges == after.link.nunique()
    assert (after["id"] != after["other"]).all()


def test_each_group_keeps_its_profiles_and_nobody_gets_two_pets(blended):
    trials, release = blended
    before, after = (
        with_groups(*blended, "behaviors", trials.rows("profiles", each))
        for each in (None, release)
    )
    assert tally(before, "group", "attribute", "value") == tally(
        after, "group", "attribute", "value"
    )
    assert set(after.attribute) == {"pet", "language"}
    assert after.query("attribute == 'pet'").user.is_unique
    assert len(before.merge(after)) < 0.8 * len(before)


def test_chunks_cells_and_the_order_of_rows_change_nothing_that_they_need_not(
    trials_of, detailed, blended, monkeypatch
):
    trials, release = blended
    shuffled = {name: table.sample(frac=1, random_state=0) for name, table in detailed.items()}
    again = trials_of(shuffled, directed=True, chunk_rows=128)
    for table in ("edges", "behaviors", "profiles"):
        assert again.rows(table, again.release("blend", 6)).equals(trials.rows(table, release))
    monkeypatch.setattr(blend, "MAX_CELL_USERS", 200)
    groups = np.concatenate(trials.engine.fetch(trials.release("blend", 6).change.groups["edges"]))
    assert np.unique(groups, return_counts=True)[1].min() >= 6


def regrouped(blended, size, forget=lambda groups: groups):
    """Each user's earlier group, their new one, and the one that the ledger would keep."""
    trials, release = blended
    engine, earlier = trials.engine, release.change.groups["behaviors"]
    earlier = engine.map(forget, earlier)
    change = trials.release("blend", size, earlier=blend.Grouping(6, {"behaviors": earlier})).change
    columns = earlier, change.groups["behaviors"], change.finest.groups["behaviors"]
    return pd.DataFrame(
        [np.concatenate(engine.fetch(each)) for each in columns], ["old", "new", "kept"]
    ).T


@pytest.mark.parametrize("every", [20, 128])
def test_earlier_groups_stay_and_newcomers_form_their_own_or_join_one(blended, every):
    groups = regrouped(blended, 6, lambda own: own * (np.arange(len(own)) % every > 0))
    assert (groups.new == groups.old)[groups.old != 0].all()
    assert groups.new.all()
    assert groups.new.value_counts().min() >= 3


def test_groups_of_another_size_never_cross_the_earlier_ones(blended):
    larger, smaller = regrouped(blended, 25), regrouped(blended, 3)
    assert (
        set(larger.groupby("old").new.nunique()) == set(smaller.groupby("new").old.nunique()) == {1}
    )
    assert (larger.new.value_counts().min() >= 25, smaller.new.value_counts().median()) == (True, 3)
    assert (larger.kept == larger.old).all()
    assert (smaller.kept == smaller.new).all()
