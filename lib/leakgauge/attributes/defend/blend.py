"""The remedy `blend`: dealing rows again within balanced groups of similar users.

Friendships and behaviors each get groups of their own, and profiles are dealt in those of the
behaviors, if there are any. What is published then follows from each group's pool of rows alone,
and not from which member held a row. groups.py has the mathematics, and dealing.py moves the rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil, sqrt
from typing import Any

import numpy as np
import pyarrow as pa

from leakgauge.arrays import Counts, Flags, Floats, Ids, Reals
from leakgauge.attributes.attacker import GraphAttacker
from leakgauge.attributes.defend.groups import form_groups
from leakgauge.attributes.defend.marks import Hashes, Marks
from leakgauge.attributes.stacked.scoring import held_out_lifts
from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces
from leakgauge.engines.hashing import hash_of, seeded_draws
from leakgauge.graph.chunks import Chunking, Dense, Entries, UserRows
from leakgauge.graph.communities import MAX_EDGES, find_communities
from leakgauge.graph.network import FRIENDS, Links, gather_links
from leakgauge.graph.product import multiply

TASTE_COLUMNS = 64
TASTE_ROUNDS = 3
ACTIVITY_WEIGHT = 0.15  # of the logarithm of a user's rows, beside a taste of length 1
# Groups are formed in one task among about so many users at most, who are drawn at random.
MAX_CELL_USERS = 100_000
MATCHED_GROUPS, MATCHED_IN_LARGE_GRAPH = 512, 128
# What a user's community alone may give away: this share of the limit, or of the usual limit.
# For groups past a size, it falls as what the groups themselves give away does.
COMMUNITY_SHARE, USUAL_LIMIT, FALLING_FROM = 0.5, 0.2, 50
COMMUNITY_RUNS = 10  # of Louvain's method, of which the least telling is taken

FormGroups = Callable[[Floats, Floats, Counts, int], Counts]  # `form_groups`, with its keywords
Groups = Pieces[Hashes]  # for each user, the mark of the member who stands for their group
NO_GROUP = 0


@dataclass(frozen=True)
class Grouping:
    size: int
    groups: Mapping[str, Groups]  # by table


@dataclass(frozen=True, eq=False)
class _Users(UserRows):
    ids: Ids
    marks: Hashes
    chances: Floats  # of every value of every attribute, without the user's own label
    taste: Floats
    communities: Counts  # a column for each way of finding them
    groups: Hashes  # those of an earlier release, or `NO_GROUP`


@dataclass(frozen=True)
class Blender:
    """Forms groups of any size. What they rest on is worked out once, when first needed."""

    engine: Engine  # whose pieces outlive a level
    links: Links
    attackers: Sequence[GraphAttacker]  # one for each audited attribute
    seed: int
    limit: float | None  # the highest risk that is accepted
    _described: dict[str, list[Pieces[Any]]] = field(default_factory=dict)

    @property
    def tables(self) -> list[str]:
        """Those that get groups of their own."""
        return [name for name in ("behaviors", "edges") if getattr(self.links.shape, name)]

    def group(
        self, engine: Engine, marks: Marks, size: int, earlier: Grouping | None
    ) -> tuple[Grouping, Grouping]:
        """Groups of this size, and the finest groups that will then have been published.

        Two releases whose groups overlap would give away the rows of the users in the overlap. So
        the finest `earlier` groups stay, or are merged or split, but never crossed.
        """
        base, wanted = {}, {}
        base_size = earlier.size if earlier else size
        for name in self.tables:
            form = partial(self._in_cells, engine, marks, name)
            known = earlier.groups.get(name) if earlier else None
            wanted[name] = base[name] = form(known, _complete_groups, base_size)
            if size > base_size:
                wanted[name] = form(base[name], _merge_groups, ceil(size / base_size))
            elif size < base_size:
                wanted[name] = base[name] = form(base[name], _split_groups, size)
        return Grouping(size, wanted), Grouping(min(size, base_size), base)

    def _describe(self, table: str) -> list[Pieces[Any]]:
        """Each user's taste and community. Those without a row in the table are one community."""
        if table not in self._described:
            shape, is_edges = self.links.shape, table == "edges"
            entries = self.links.friends if is_edges else self.links.behaviors
            with self.engine.stage(f"find tastes in {table}") as stage:
                if is_edges and shape.edges <= MAX_EDGES:
                    communities = find_communities(
                        stage, entries, shape.chunking, self.seed, COMMUNITY_RUNS
                    )
                else:
                    communities = stage.map(
                        lambda own: own.row_counts().clip(max=1)[:, None] - 1, entries
                    )
                taste = _taste(stage, self.links, table, self.seed)
            self._described[table] = [taste, communities]
        return self._described[table]

    def _in_cells(
        self,
        engine: Engine,
        marks: Marks,
        table: str,
        earlier: Groups | None,
        regroup: Callable[[_Users, FormGroups, int], Hashes],
        size: int,
    ) -> Groups:
        chunking, seed = self.links.shape.chunking, self.seed
        cells = ceil(chunking.rows / MAX_CELL_USERS)
        limit = USUAL_LIMIT if self.limit is None else self.limit
        shares = np.hstack([each.training.shares for each in self.attackers], dtype=np.float32)
        form = partial(
            form_groups,
            shares=shares,
            community_risk=COMMUNITY_SHARE * limit * min(1, sqrt(FALLING_FROM / size)),
            matched=MATCHED_GROUPS if cells == 1 else MATCHED_IN_LARGE_GRAPH,
        )

        def to_cells(
            chunk: int, marks: Hashes, groups: Hashes, taste: Floats, found: Counts, *lifts: Floats
        ) -> Iterator[tuple[int, _Users]]:
            """An earlier group's members meet in one cell. So do newcomers, if they are few."""
            ids = np.array(chunking.span(chunk), np.int32)
            users = _Users(ids, marks, np.hstack(lifts) + shares, taste, found, groups)
            has_group = users.groups != NO_GROUP
            chosen = np.where(has_group, users.groups % cells, hash_of(seed, ids) % cells_of_new)
            return ((cell, users[chosen == cell]) for cell in np.unique(chosen))

        def group(parts: list[_Users]) -> Iterator[tuple[int, pa.Table]]:
            users = _Users.joined(*parts)
            users = users[np.argsort(hash_of(seed, "order", users.ids))]
            groups = regroup(users, form, size)
            return chunking.scatter(users.ids, pa.table({"id": users.ids, "group": groups}))

        lifts = [each.get(held_out_lifts) for each in self.attackers]
        earlier = earlier or engine.map(lambda own: np.full_like(own, NO_GROUP), marks.users)
        newcomers = sum(engine.ask(lambda groups: int((groups == NO_GROUP).sum()), earlier))
        cells_of_new = max(1, ceil(newcomers / MAX_CELL_USERS))
        known = marks.users, earlier, *self._describe(table), *lifts
        mail = engine.send(to_cells, chunking.chunks, *known)
        groups = gather_groups(engine, chunking, engine.send(group, mail))
        engine.drop(mail)
        return groups


def gather_groups(engine: Engine, chunking: Chunking, mail: Pieces[list[pa.Table]]) -> Groups:
    """From rows of `id` and `group`."""

    def gather(chunk: int, parts: list[pa.Table]) -> Hashes:
        span = chunking.span(chunk)
        groups = np.full(len(span), NO_GROUP, np.uint64)
        for part in parts:
            groups[part["id"].to_numpy() - span.start] = part["group"].to_numpy()
        return groups

    return engine.map(gather, chunking.chunks, mail)


def has_shrunk(members: Counts, size: int) -> Flags:
    """Whether groups with so many members left are formed anew."""
    return members < max(2, size / 2)


def _complete_groups(users: _Users, form: FormGroups, size: int) -> Hashes:
    """Give a group to those who have none, or whose group has shrunk to under half its size."""
    _, places, sizes = np.unique(users.groups, return_inverse=True, return_counts=True)
    is_free = (users.groups == NO_GROUP) | has_shrunk(sizes[places], size)
    groups, free, settled = users.groups.copy(), users[is_free], users[~is_free]
    if len(free.ids) >= size or not len(settled.ids):
        leaders = form(free.chances, free.taste, free.communities, size)
        groups[is_free] = free.marks[leaders]
    else:  # too few for a group, so each joins the most similar user
        groups[is_free] = [settled.groups[(settled.taste @ own).argmax()] for own in free.taste]
    return groups


def _merge_groups(users: _Users, form: FormGroups, size: int) -> Hashes:
    """Form groups of so many groups, each of which counts as its average member."""
    labels, first, places, sizes = np.unique(users.groups, True, True, True)
    order, starts = np.argsort(places, kind="stable"), np.cumsum(sizes) - sizes
    chances, taste = (
        (np.add.reduceat(each[order], starts) / sizes[:, None]).astype(np.float32)
        for each in (users.chances, users.taste)
    )
    leaders = form(chances, taste, users.communities[first], size)
    return np.asarray(labels[leaders][places])


def _split_groups(users: _Users, form: FormGroups, size: int) -> Hashes:
    groups, order = users.groups.copy(), np.argsort(users.groups, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(users.groups[order])) + 1):
        own = users[members]
        leaders = form(own.chances, own.taste, own.communities, size)
        groups[members] = own.marks[leaders]
    return groups


def _taste(engine: Engine, links: Links, table: str, seed: int) -> Dense:
    """The direction of each user's row among the main singular vectors, and then their activity.

    The vectors come from subspace iteration, on rows that are scaled to a length of 1. Each round
    multiplies by the transposed matrix and by the matrix, and its answers tell how the next must
    make the columns orthonormal.
    """
    users, columns = links.shape.chunking, links.shape.chunking
    matrix = transposed = links.friends

    def to_columns(own: Entries) -> Iterator[tuple[int, pa.Table]]:
        return columns.scatter(own.columns, pa.table({"id": own.columns, "friend": own.ids}))

    def scaled(vectors: Floats, own: Entries) -> Floats:
        return np.asarray(vectors / np.sqrt(own.row_counts().clip(1), dtype=np.float32)[:, None])

    def for_next_round(sums: Floats, own: Entries) -> PieceAndAnswer[Floats]:
        """The rows' scale is applied here for both products, so the matrix needs no weights."""
        vectors = scaled(sums, own)
        return PieceAndAnswer(scaled(vectors, own), vectors.T.astype(float) @ vectors)

    def start(own: Entries) -> PieceAndAnswer[Floats]:
        ids = np.array(own.span)
        draws = [seeded_draws(seed, column, ids) - 0.5 for column in range(TASTE_COLUMNS)]
        vectors = np.column_stack(draws).astype(np.float32)
        return PieceAndAnswer(scaled(vectors, own), vectors.T.astype(float) @ vectors)

    def finish(turn: Floats, vectors: Floats, own: Entries) -> Floats:
        taste = vectors @ turn
        taste /= np.maximum(np.linalg.norm(taste, axis=1, keepdims=True), 1e-20)
        activity = ACTIVITY_WEIGHT * np.log1p(own.row_counts())
        return np.column_stack([taste, activity]).astype(np.float32)

    if table == "behaviors":
        columns = links.shape.item_chunking
        matrix = engine.map(lambda rated: replace(rated, weights=None), links.behaviors)
        transposed = gather_links(engine, columns, engine.send(to_columns, matrix), FRIENDS)
    times: Callable[..., Dense] = partial(multiply, engine, width=TASTE_COLUMNS)
    vectors = engine.map(start, matrix)
    for _ in range(TASTE_ROUNDS):
        turn = _power(vectors.answers, -0.5)
        by_column = times(transposed, [vectors], lambda sums, t=turn: sums @ t, chunking=columns)
        engine.drop(vectors)
        vectors = times(matrix, [by_column], for_next_round, matrix, chunking=users)
        engine.drop(by_column)
    taste = engine.map(partial(finish, _power(vectors.answers, -0.25)), vectors, matrix)
    engine.drop(vectors, *{matrix, transposed} - {links.friends})
    return taste


def _power(parts: Sequence[Reals], exponent: float) -> Floats:
    """A power of the sum of symmetric matrices, without directions that only rounding made."""
    values, vectors = np.linalg.eigh(np.sum(parts, axis=0))
    is_real = values > 1e-10 * values[-1]
    values, vectors = values[is_real], vectors[:, is_real]
    return np.asarray(vectors * values**exponent @ vectors.T, np.float32)
