"""Signs that a holder's copy can be turned back into the original.

Every attack takes the copy's ids, items and rows at face value. A copy that only disguises them
would fool them all, so each of these signs keeps it from passing.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from operator import add
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from leakgauge.attributes.defend.judge import Release
from leakgauge.attributes.defend.remedies import UndefendedGraph
from leakgauge.attributes.defend.telltales import Telltales, find_telltales, naming_doubts
from leakgauge.attributes.defend.uses import Circles
from leakgauge.attributes.defend.utility import Utility, audiences_of
from leakgauge.caveats import Caveat, doubt
from leakgauge.engines.engine import Engine
from leakgauge.engines.hashing import hash_of, seeded_draws
from leakgauge.engines.tables import text_hashes
from leakgauge.graph.network import Graph
from leakgauge.graph.published import PublishedColumn, cells_in
from leakgauge.graph.rows import LINK_TABLES, Rows, columns_of, name_in_rows

SAMPLED_ROWS, SAMPLED_NAMES = 50_000, 2_000
# The share of the clustering that a copy keeps may be so far above the share of its real edges.
MAX_UNEXPLAINED_CLUSTERING = 0.5
MIN_CHANGED = 0.05  # the share of a table's links that are new, for their origin to matter
STRONG_BINDING = 0.3
REWRITE = "Give --write-tables, which does that"


def doubts_of_copy(
    engine: Engine,
    original: UndefendedGraph,
    release: Release,
    added: Mapping[str, int],  # by table, the links that only the copy has
    circles: Circles | None,  # of the original
    use: Utility,
    keeps_ids: bool,
) -> Iterator[Caveat]:
    copy, rows = release.graph, release.change.tables
    found = find_telltales(engine, replace(copy, users=original.graph.users), rows)
    published = {column.name for column in copy.links.columns}
    kept = [name for name in original.telltales.naming if name in published]
    yield from naming_doubts(engine, copy, [*found.naming, *kept], keeps_ids)
    checks = _Checks(engine, original.graph, copy, added)
    yield from checks.swapped_users(circles, use)
    yield from checks.swapped_items(use)
    yield from checks.derived_pseudonyms()
    yield from checks.kept_order()
    yield from checks.carried_cells(original.telltales, found, original.tables, rows)


@dataclass(frozen=True)
class _Checks:
    engine: Engine
    original: Graph
    copy: Graph
    added: Mapping[str, int]

    def _has_new_links(self, table: str) -> bool:
        return bool(self.added[table] > MIN_CHANGED * getattr(self.copy.links.shape, table))

    def swapped_users(self, before: Circles | None, use: Utility) -> Iterator[Caveat]:
        if before and before.is_clustered and (now := use.clustering_coefficient):
            kept = min(1, (now - before.chance_clustering) / before.extra_clustering)
            real = 1 - self.added["edges"] / self.copy.links.shape.edges
            if kept - real > MAX_UNEXPLAINED_CLUSTERING:
                yield doubt(
                    "The copy's friendships are knit as the original's are, yet few of them join "
                    "the same ids. If users have swapped ids, the attacks were scored on the wrong "
                    "people, so it cannot pass. Put a table pseudonyms beside it."
                )

    def swapped_items(self, use: Utility) -> Iterator[Caveat]:
        """The items' numbers of users are as before, or as uneven, but belong to other items."""
        if use.item_popularity is None or use.item_popularity > 0.5 or not self.added["behaviors"]:
            return

        def tally(counts: Any) -> Counter[int]:
            return Counter(counts.sum(axis=1).astype(int).tolist())

        audiences = (audiences_of(self.engine, each.links) for each in (self.original, self.copy))
        before, after = (pd.Series(self.engine.reduce(tally, add, each)) for each in audiences)
        spreads = [
            np.cov(each.index, fweights=each, ddof=0) / np.average(each.index, weights=each)
            for each in (before, after)
        ]
        if len(before) > 2 and (before.to_dict() == after.to_dict() or min(spreads) > 5):
            yield doubt(
                "The copy's items are as uneven in popularity as the original's, but under other "
                "names. An attacker could match them up and ours did not, so it cannot pass. Put a "
                "table item_pseudonyms beside it."
            )

    def derived_pseudonyms(self) -> Iterator[Caveat]:
        if not columns_of(self.copy, "", "ids"):
            return
        share = SAMPLED_NAMES / self.original.links.shape.users

        def draw(real: pa.Table, new: pa.Table) -> pa.Table:
            pairs = pa.table({"real": real["user"], "new": new["user"]})
            return pairs.filter(seeded_draws(0, "pseudonyms", real["user"]) < share)

        names = pa.concat_tables(self.engine.ask(draw, self.original.users, self.copy.users))
        pairs = names.to_pandas().query("new != '' and new != real")
        if len(pairs) < 2:
            return
        ranks = pairs.map(lambda name: (len(name), name)).rank()
        is_ordered = abs(ranks["real"].corr(ranks["new"])) > 0.1 + 4 / np.sqrt(len(pairs))
        if is_ordered or np.mean([_is_made_from(*pair) for pair in pairs.to_numpy()]) > 0.5:
            yield doubt(
                "The copy's pseudonyms follow from the real ids, by their order, text or hash, so "
                f"it cannot pass until they are random. {REWRITE}, or --withheld ids."
            )

    def kept_order(self) -> Iterator[Caveat]:
        """New links stand out in the original's order, by their place or by their neighbours."""
        for table in filter(self._has_new_links, LINK_TABLES):
            own = columns_of(self.copy, table, "order")
            theirs = [
                c for c in self.original.links.withheld if (c.table, c.holds) == (table, "order")
            ]
            if not (own and theirs):
                continue
            before, after = self._places(self.original, theirs[0]), self._places(self.copy, own[0])
            both = before.merge(after, on="row", suffixes=("", "_now"))
            neighbours = before.merge(before.assign(row=before["row"] + 1), on="row")
            is_by_user = (neighbours["id_x"] == neighbours["id_y"]).mean() > 0.5
            is_in_place = (both["id"] == both["id_now"]).mean() > 0.9
            if (both["other"] == both["other_now"]).mean() > 0.9 and (is_by_user or is_in_place):
                yield doubt(
                    f"The copy's {table} are in the original's order, which shows where each row "
                    f"came from, so it cannot pass until they are shuffled. {REWRITE}, or "
                    "--withheld order."
                )

    def _places(self, graph: Graph, order: PublishedColumn) -> pd.DataFrame:
        """The `id` and `other` of the rows in some short stretches of a table."""
        share = SAMPLED_ROWS / max(1, getattr(self.original.links.shape, order.table))

        def draw(cells: pa.Table) -> pa.Table:
            own = cells_in(cells, order)
            is_drawn = seeded_draws(0, own["row"].to_numpy() // 16) < share
            return own.filter(is_drawn & own["is_src"].to_numpy()).select(["id", "other", "row"])

        assert graph.links.cells is not None
        return pa.concat_tables(self.engine.ask(draw, graph.links.cells)).to_pandas()

    def carried_cells(
        self, before: Telltales, after: Telltales, *tables: Mapping[str, Rows]
    ) -> Iterator[Caveat]:
        """Rows changed hands, but kept cells that bind or chain them."""
        now = {column.number: strength for column, strength in after.binding.items()}
        published = {column.number for column in self.copy.links.columns}
        loosened = [
            column
            for column, strength in before.binding.items()
            if strength > STRONG_BINDING and now.get(column.number, 0) < strength / 2
        ]
        may_chain = {column.number for column in after.chaining}
        chaining = [column for column in before.chaining if column.number in may_chain]
        for column in dict.fromkeys([*loosened, *chaining]):
            if column.number in published and self._has_new_links(column.table):
                old, new = (self._cells(rows[column.table], column) for rows in tables)
                if (old & new).total() > 0.98 * new.total():
                    yield doubt(
                        f"The copy's rows have changed hands, but {column.name!r} went with them "
                        "and may show which were one user's, so it cannot pass. Shuffle that "
                        "column, or name it in --withheld."
                    )

    def _cells(self, rows: Rows, column: PublishedColumn) -> Counter[int]:
        """A sample of the pairs of an item or friend and a cell, as hashes."""
        share = SAMPLED_ROWS / getattr(self.original.links.shape, column.table)

        def draw(own: pa.Table) -> Counter[int]:
            pairs = hash_of(own["other"].to_numpy(), text_hashes("", own[name_in_rows(column)]))
            return Counter(pairs[seeded_draws(0, pairs) < share].tolist())

        return sum(self.engine.ask(draw, rows), Counter())


def _is_made_from(real: str, pseudonym: str) -> bool:
    digests = (hashlib.new(kind, real.encode()).hexdigest() for kind in ("md5", "sha1", "sha256"))
    return real in pseudonym or any(digest[:8] in pseudonym.lower() for digest in digests)
