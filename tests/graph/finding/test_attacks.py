"""The attacks beside plain versions of them, and on planted leaks. None needs Spark."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from leakgauge import InputError
from leakgauge.engines.hashing import seeded_draws
from leakgauge.graph.finding import job, spreading
from leakgauge.graph.finding.audit import find_users
from leakgauge.graph.finding.clues import learn
from leakgauge.graph.finding.page import page
from leakgauge.graph.finding.rows import fields_of
from leakgauge.graph.published import PublishedColumn
from leakgauge.graph.settings import FindingSettings
from leakgauge.statistics import verdict

USERS = 300


def likes(seed=0):
    random = np.random.default_rng(seed)
    rows = {"user": random.integers(USERS, size=1_500), "item": random.zipf(1.4, 1_500) % 30}
    return pd.DataFrame(rows).drop_duplicates()


def alike():
    """Everyone likes the same six items."""
    return pd.DataFrame({"user": np.arange(6 * USERS) // 6, "item": np.arange(6 * USERS) % 6})


def ring():
    return pd.DataFrame({"src": np.arange(USERS), "dst": (np.arange(USERS) + 1) % USERS})


def cliques(size=5):
    pairs = [(a, b) for a in range(USERS) for b in range(a) if a // size == b // size]
    return pd.DataFrame(pairs, columns=["src", "dst"])


def random_edges(count):
    ends = np.random.default_rng(0).integers(USERS, size=(count, 2))
    return pd.DataFrame(ends, columns=["src", "dst"]).query("src != dst")


def gate(found):
    return verdict(found.risk, 0.2, found.trusted)


def dense(engine, pieces, width):
    return np.vstack([each.matrix(width).toarray() > 0 for each in engine.fetch(pieces)])


def with_behaviors(engine, graph, change):
    links = replace(graph.links, behaviors=engine.map(change, graph.links.behaviors))
    return replace(graph, links=links)


@pytest.mark.parametrize("kept", [1, 0.6])
def test_the_lookup_agrees_with_scoring_every_row(engine, graph_of, kept):
    original = graph_of(behaviors=likes())
    released = with_behaviors(
        engine, original, lambda rows: rows[seeded_draws(1, rows.ids, rows.columns) < kept]
    )
    shape = original.links.shape
    before, after = (dense(engine, g.links.behaviors, shape.items) for g in (original, released))
    found = find_users(engine, original, released, known=3, seed=5)
    clues = learn(engine, original, fields_of([]), np.arange(shape.users), 3, seed=5).clues
    weights = np.floor(2**20 / np.log1p(after.sum(axis=0).clip(1)))
    (people,) = found.people
    for person in people.to_pylist():
        user, known = person["id"], clues.subjects[clues.targets == person["id"]]
        assert before[user, known].all()
        assert len(set(known)) == person["known"] == min(3, before[user].sum())
        scores = after[:, known] @ weights[known]
        best = np.flatnonzero((scores == scores.max()) & (scores > 0))
        best = best[after[best].sum(axis=1) == after[best].sum(axis=1).min(initial=99)]
        assert person["best_rows"] == len(best)
        assert person["found"] == (1 / len(best) if user in best else 0)
    assert found.risk.estimate == pytest.approx(np.mean(people["found"]))
    assert 0.1 < found.risk.estimate < 0.9


def test_neither_chunks_nor_the_order_of_rows_matter(engine, graph_of):
    rated = pd.concat([likes(), likes(1)]).assign(time=lambda rows: np.arange(len(rows)) % 7)
    tables = {"behaviors": rated, "edges": random_edges(900)}
    shuffled = {name: rows.sample(frac=1, random_state=0) for name, rows in tables.items()}
    graphs = graph_of(50, **tables), graph_of(1_000, **shuffled)
    first, second = (find_users(engine, graph, graph, 2, seed=1, size=100) for graph in graphs)
    assert first == second
    assert list(first.attacks) == ["items", "friends", "together", "spreading"]
    assert first != find_users(engine, graphs[0], graphs[0], 2, seed=2, size=100)


@pytest.mark.parametrize(
    "tables",
    [
        {"behaviors": alike()},
        {"behaviors": alike().assign(value=3, day="2020-01-01"), "edges": ring()},
        {"edges": cliques()},
    ],
)
def test_a_release_in_which_everyone_is_alike_passes(audit, tables):
    found = audit(tables)
    assert gate(found) == "pass"
    if items := found.attacks.get("items"):
        assert items.found.estimate == pytest.approx(items.baseline)


def times(count):
    return (pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(count), "s")).astype(str)


@pytest.mark.parametrize(
    ("table", "rows", "name"),
    [
        ("behaviors", alike().assign(when=times(6 * USERS)), "behaviors.when"),
        ("behaviors", alike().assign(at=lambda r: 10**18 + r.user), "behaviors.at"),
        ("behaviors", alike().assign(by=lambda r: r.user.map("x{:x}y".format)), "behaviors.by"),
        ("behaviors", alike().assign(value=lambda r: r.user // 3**r.item % 3), "behaviors.value"),
        ("behaviors", pd.concat([alike(), alike().query("user // 2 ** item % 2 == 1")]), None),
        ("edges", ring().assign(since=times(USERS)), "edges.since"),
    ],
)
def test_a_leak_that_only_a_column_opens_fails_until_that_is_withheld(audit, table, rows, name):
    if name is None:  # six items that are there once or twice part 64 kinds of user
        name, rows = "repeats", rows.query("user < 128")
    found = audit({table: rows})
    assert gate(found) == "fail"
    step = page(found, FindingSettings(max_risk=0.2)).advice.if_leaking
    assert name in step.changes["withheld"]
    assert gate(audit({table: rows}, withheld=name)) == "pass"


def test_several_visits_to_one_place_are_known_together(audit):
    days = np.random.default_rng(0).random((USERS, 20)).argsort()[:, :10]
    visits = pd.DataFrame({"user": np.arange(days.size) // 10, "item": "gym", "day": days.ravel()})
    curve = audit({"behaviors": visits}).attacks["items"].curve
    assert curve[0].found.high < 0.05
    assert curve[3].found.low > 0.8


def test_attributes_count_unless_they_are_withheld(audit):
    names = pd.DataFrame({"user": range(USERS), "attribute": "name", "value": range(USERS)})
    tables = {"behaviors": alike(), "attributes": names}
    assert audit(tables).attacks["together"].found.estimate == 1
    assert gate(audit(tables, withheld="name")) == "pass"
    with pytest.raises(InputError, match=r"it can be .*'name'"):
        audit(tables, withheld="nam")


def test_two_tables_that_are_safe_alone_can_fail_together(audit):
    users = np.arange(USERS)
    behaviors = pd.DataFrame({"user": users, "item": users % 15})
    attributes = pd.DataFrame({"user": users, "attribute": "town", "value": users // 15})
    found = audit({"behaviors": behaviors, "attributes": attributes})
    assert found.attacks["items"].found.estimate == pytest.approx(1 / 20)
    assert found.risk.estimate == 1


def test_users_who_have_no_items_do_not_dilute_the_risk(audit):
    own_items = pd.DataFrame({"user": range(20), "item": range(20)})
    items = audit({"behaviors": own_items, "edges": cliques()}).attacks["items"]
    assert (items.users, items.found.estimate) == (20, 1)
    assert [point.sampled_with_as_many for point in items.curve] == [20, 0, 0, 0, 0]


def test_numbers_that_were_blurred_still_count_and_scrambled_ones_do_no_harm(engine, graph_of):
    random = np.random.default_rng(0)
    graph = graph_of(behaviors=alike().assign(value=random.uniform(0, 100, 6 * USERS)))
    blurred = with_behaviors(engine, graph, lambda rows: rows.weighted(np.round(rows.weights, -1)))
    assert find_users(engine, graph, blurred, 8, 0).risk.estimate > 0.9

    graph = graph_of(behaviors=likes().assign(value=lambda rows: rows.index % 5))
    scrambled = with_behaviors(engine, graph, lambda rows: rows.weighted(rows.weights[::-1]))
    items = find_users(engine, graph, scrambled, 8, 0).attacks["items"]
    assert items.found == items.found_without_columns


def test_a_column_that_could_not_be_read_stops_a_pass(engine, graph_of):
    graph = graph_of(behaviors=alike())
    columns = (*graph.links.columns, PublishedColumn("behaviors", "further", "photo", 99, False))
    graph = replace(graph, links=replace(graph.links, columns=columns))
    for withheld, expected in [((), "inconclusive"), ("behaviors.photo", "pass")]:
        found = job.audit("task", engine, graph, FindingSettings(withheld=withheld), None)
        assert gate(found) == expected


def test_an_undecided_sample_is_enlarged(audit, monkeypatch):
    monkeypatch.setattr("leakgauge.graph.finding.audit.SAMPLE_SIZE", 10)
    assert audit({"behaviors": alike()}).attacks["items"].sampled == 10
    assert audit({"behaviors": alike()}, max_risk=0.2).attacks["items"].sampled == USERS


def adjacency(edges):
    matrix = np.zeros((USERS, USERS), np.float32)
    matrix[edges.src, edges.dst] = matrix[edges.dst, edges.src] = 1
    return matrix


def test_spreading_undoes_a_renumbering_and_scores_as_a_dense_product_does():
    edges, rows = random_edges(6_000), np.random.default_rng(1).permutation(USERS)
    named, released = adjacency(edges[::2]), adjacency(edges.map(rows.__getitem__))
    seeds = np.where(np.arange(USERS) < 30, rows, -1)
    graphs = sparse.csr_array(named), sparse.csr_array(released)
    assert np.mean(spreading.spread(*graphs, seeds) == rows) > 0.95

    common = named[:, :30].astype(float) @ released[rows[:30]]
    expected = released.sum(dtype=float) / named.sum(dtype=float) * named.sum(axis=1, dtype=float)
    scores = common / np.sqrt(np.maximum.outer(expected, released.sum(axis=1)))
    _, top, ties = spreading._matches(*graphs, seeds)
    assert top == pytest.approx(scores.max(axis=1))
    assert list(ties) == list(((scores == top[:, None]) & (scores > 0)).sum(axis=1))


def test_a_sparse_graph_fails_although_the_seeds_spread_nowhere(audit, monkeypatch):
    tables = {"edges": random_edges(450)}
    found = audit(tables, withheld="direction")
    assert found.attacks["spreading"].found.high < 0.2 < found.attacks["friends"].found.low
    monkeypatch.setattr(spreading, "MAX_ENTRIES", 100)
    large = audit(tables, withheld="direction")
    assert list(large.attacks) == ["friends"]
    assert large.risk.estimate >= found.risk.estimate
    assert any("too large" in text for text in large.warnings)


def test_users_who_all_have_four_friends_are_told_apart_by_their_cycles(audit):
    second = np.random.default_rng(0).permutation(USERS)
    while set(abs(second - np.roll(second, 1))) & {1, USERS - 1}:  # as in the first ring
        second = np.random.default_rng(second).permutation(USERS)
    edges = pd.concat([ring(), pd.DataFrame({"src": second, "dst": np.roll(second, 1)})])
    assert set(adjacency(edges).sum(axis=0)) == {4}
    assert gate(audit({"edges": edges}, withheld="direction")) == "fail"


def test_the_figures_on_public_graphs(audit, data):
    def read(name, table):
        return {table: pd.read_csv(next((data / name).glob(f"{table}.csv*")))}

    college = audit(read("college_amherst", "edges"), withheld="direction").attacks
    assert college["spreading"].seeds == 50
    assert min(college[name].found.estimate for name in ("friends", "spreading")) >= 0.96
    curve = audit(read("twitch_en", "behaviors")).attacks["items"].curve
    assert [point.known for point in curve] == [1, 2, 4, 8, 16]
    assert curve[0].found.high < 0.1
    assert curve[3].found_with_as_many.estimate > 0.985
