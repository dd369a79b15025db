"""Knowing a graph again, and taking no other graph for it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import leaks
from leakgauge.attributes.defend.history import MIN_KINSHIP
from leakgauge.attributes.defend.marks import keyed_hashes
from leakgauge.attributes.defend.sketch import has_same_ids_in_other_tables, kinship
from leakgauge.attributes.defend.sketch import sketch_of as sketch_graph
from leakgauge.graph.rows import rows_of

ENDS = {"edges": ["src", "dst"], "behaviors": ["user"]}


@pytest.fixture
def sketch_of(in_memory):
    def sketch(table, rows, chunk_rows=700):
        loaded = in_memory(**{table: rows}, chunk_rows=chunk_rows)
        return sketch_graph(loaded.engine, loaded.graph, rows_of(loaded.engine, loaded.graph))

    return sketch


def seen(first, second):
    """Under which ids the ledger would see the users of one sketch in the other."""
    found = kinship(first, second)
    if found.other_ids >= MIN_KINSHIP:
        return "other ids"
    return "same ids" if found.same_ids >= MIN_KINSHIP else None


def renumbered(table, rows, share=1.0):
    """The rows, with the ids of some users shuffled among those."""
    users = pd.Series(np.unique(rows[ENDS[table]]))
    moved = users.sample(frac=share, random_state=1).to_numpy()
    new = dict(zip(users, users, strict=True)) | dict(zip(moved, np.roll(moved, 1), strict=True))
    return rows.assign(**{end: rows[end].map(new) for end in ENDS[table]})


def thinned(rows, share):
    return rows.sample(frac=1 - share, random_state=0)


def halves(table, rows):
    is_odd = rows[ENDS[table]].apply(lambda ids: pd.util.hash_array(ids.to_numpy()) % 2 == 1)
    return rows[is_odd.all(axis=1)], rows[~is_odd.any(axis=1)]


def uneven_friends(seed, users=2_000):
    weights = np.arange(1, users + 1) ** -0.5
    ends = np.random.default_rng(seed).choice(users, (15 * users, 2), p=weights / weights.sum())
    return pd.DataFrame(ends, columns=["src", "dst"])


def generated(table, seed):
    if table == "edges":
        return uneven_friends(seed)
    return leaks.clubs(np.random.default_rng(seed), 1_000)[table]


@pytest.mark.parametrize("table", ENDS)
def test_a_changed_graph_is_known_under_any_ids_and_no_other_is(sketch_of, table):
    rows = generated(table, 0)
    first, later = sketch_of(table, rows), thinned(rows, 0.1)
    assert seen(sketch_of(table, later), first) == "same ids"
    for share in (0.3, 1):
        moved = sketch_of(table, renumbered(table, later, share))
        assert seen(moved, first) == seen(first, moved) == "other ids"
    for seed in (1, 2, 3):
        others = renumbered(table, generated(table, seed))
        assert seen(sketch_of(table, others), first) is None


@pytest.mark.parametrize("removed", [0, 150])
def test_new_names_for_items_too_do_not_hide_a_graph(sketch_of, removed):
    rows = generated("behaviors", 0)
    kept = rows[~rows.user.isin(rows.user.value_counts().index[:removed])]
    later = thinned(kept, 0.03).assign(item=lambda own: own.item + 1_000)
    first = sketch_of("behaviors", rows)
    assert seen(sketch_of("behaviors", later), first) == "same ids"
    moved = sketch_of("behaviors", renumbered("behaviors", later))
    assert seen(moved, first) == "other ids"


def test_a_sparse_graph_is_known_by_its_degrees_and_its_hubs_match_no_strangers(sketch_of):
    graphs = [leaks.clubs(np.random.default_rng(seed), 1_000)["edges"] for seed in range(4)]
    first, *others = (sketch_of("edges", rows) for rows in graphs)
    assert {seen(each, first) for each in others} == {None}
    assert not any(each["edges"].hubs[0].matches(first["edges"].hubs[0]) for each in others)
    moved = sketch_of("edges", renumbered("edges", graphs[0][5:]))
    assert seen(moved, first) == "other ids"


def test_ids_in_the_order_of_activity_make_no_two_graphs_alike(sketch_of):
    def ranked(rows):
        ranks = rows.user.value_counts().rank(method="first").astype(int)
        return sketch_of("behaviors", rows.assign(user=rows.user.map(ranks)))

    assert seen(*(ranked(generated("behaviors", seed)) for seed in (0, 1))) is None


def test_ids_are_a_sign_only_between_graphs_without_a_table_in_common(sketch_of):
    likes, friends = generated("behaviors", 0), uneven_friends(0, 1_000)
    others = [
        sketch_of("edges", friends),
        sketch_of("edges", friends + 1_000),
        sketch_of("edges", uneven_friends(0, 4_000)),
        sketch_of("behaviors", generated("behaviors", 1)),
    ]
    first = sketch_of("behaviors", likes)
    assert [has_same_ids_in_other_tables(first, each) for each in others] == [True, *[False] * 3]


def test_users_with_few_items_are_known_too(sketch_of):
    first, others = (generated("behaviors", seed).groupby("user").head(3) for seed in (0, 1))
    sketch = sketch_of("behaviors", first)
    assert seen(sketch, sketch_of("behaviors", renumbered("behaviors", first))) == "other ids"
    assert kinship(sketch, sketch_of("behaviors", others)) == (0, 0)


@pytest.mark.parametrize("users", [1, 2, 13, 40, 200])
def test_users_who_are_all_alike_or_share_nothing_match_no_strangers(sketch_of, users):
    everything = pd.DataFrame(np.argwhere(np.ones((users, 9))), columns=["user", "item"])
    apart = pd.DataFrame({"user": range(users), "item": range(users)})
    for rows, others in [(everything, everything.add([500, 0])), (apart, apart + 500)]:
        first = sketch_of("behaviors", rows)
        assert kinship(first, first) == (1, 0)
        assert kinship(sketch_of("behaviors", others), first) == (0, 0)


def test_strangers_do_not_match_by_a_handful_of_items(sketch_of):
    likes = np.random.default_rng(0).random((6, 100, 8)) < 0.4
    first, *others = (
        sketch_of("behaviors", pd.DataFrame(np.argwhere(each), columns=["user", "item"]))
        for each in likes
    )
    assert [kinship(first, each).other_ids for each in others] == [0] * 5


def test_hubs_share_what_a_table_of_all_users_says_whatever_the_chunks(sketch_of):
    rows = generated("behaviors", 0)
    sketch = sketch_of("behaviors", rows, chunk_rows=64)
    assert sketch == sketch_of("behaviors", rows, chunk_rows=5_000)
    has, hubs = pd.crosstab(rows.user, rows.item), sketch["behaviors"].hubs[0]
    has.index = keyed_hashes("sketch", "users", pa.table({"user": has.index.astype(str)}))
    own = has.loc[np.array(hubs.users, np.uint64)]
    assert own.sum(axis=1).min() >= has.drop(own.index).sum(axis=1).max()
    assert hubs.shared == own.dot(own.T).to_numpy().tolist()


@pytest.mark.parametrize(
    ("table", "path"),
    [("behaviors", "twitch_en/behaviors.csv.gz"), ("edges", "college_amherst/edges.csv")],
)
def test_a_real_graph_is_known_without_a_fifth_of_its_rows(sketch_of, data, table, path):
    rows = pd.read_csv(data / path)
    later = sketch_of(table, renumbered(table, thinned(rows, 0.2)), 5_000)
    assert seen(later, sketch_of(table, rows, 5_000)) == "other ids"
    first, second = (sketch_of(table, half, 5_000) for half in halves(table, rows))
    assert seen(first, second) is None


def test_twitch_is_known_without_its_commonest_items(sketch_of, data):
    rows = pd.read_csv(data / "twitch_en/behaviors.csv.gz").query("user < 2000")
    rare = rows[~rows.item.isin(rows.item.value_counts().index[:50])]
    later = sketch_of("behaviors", renumbered("behaviors", rare))
    assert seen(later, sketch_of("behaviors", rows)) == "other ids"
