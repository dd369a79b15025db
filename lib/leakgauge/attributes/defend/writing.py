"""Writing a release's tables: with pseudonyms, in a random order, and with nothing unaudited."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.attributes.defend.copies import PSEUDONYMS
from leakgauge.attributes.defend.marks import Hashes, Marks, keyed_hashes, link_marks
from leakgauge.attributes.rounds import attribute_rows
from leakgauge.attributes.values import MAX_ATTRIBUTES
from leakgauge.engines.engine import Engine, Pieces, numbers
from leakgauge.engines.hashing import hash_of, seeded_draws
from leakgauge.engines.tables import parts_for, scatter, text_hashes
from leakgauge.graph.chunks import names_at, rows_at
from leakgauge.graph.network import Graph, concat_matching
from leakgauge.graph.rows import LINK_TABLES, Rows, columns_of, in_order, name_in_rows
from leakgauge.runs.storage import Location
from leakgauge.tables.columns import INDEX_HEADING, NO_HEADING
from leakgauge.tables.schema import normalized_heading

PUBLIC = ("edges", "behaviors", "profiles", "attributes")
PRIVATE = tuple(schema.name for schema in PSEUDONYMS.values())
_OWN_HEADINGS = {"edges": ("src", "dst"), "behaviors": ("user", "item", "value", "rating")}

Names = Pieces[pa.Table]
# From a chunk's pieces to its rows as they are written, and a hash by which each is shuffled.
Writable = Callable[..., tuple[pa.Table, Hashes]]


@dataclass(frozen=True)
class ReleaseWriter:
    engine: Engine
    marks: Marks
    key: str  # of the pseudonyms
    out: Location

    def write(
        self,
        original: Graph,
        released: Graph,
        rows: Mapping[str, Rows],
        renamed: Collection[str],
        audited: Collection[str],
    ) -> None:
        """`renamed` has the kinds of name that get pseudonyms. An empty table is not written."""
        names = {"user": original.users, "item": original.items}
        names |= {kind: self._rename(kind, names[kind]) for kind in renamed}
        for table in (table for table in LINK_TABLES if getattr(released.links.shape, table)):
            others = names["user" if table == "edges" else "item"].whole()
            inputs = rows[table], names["user"].whole(), others, *self.marks.of_ends(table)
            self._save(table, *_of_links(table, released), *inputs)
        wide, has_others = _sort_attributes(self.engine, released, audited)
        inputs = released.attributes, released.links.friends, names["user"], self.marks.users
        if wide:
            schema = pa.schema(dict.fromkeys(["user", *wide], pa.string()))
            self._save("profiles", schema, partial(_wide_rows, wide), *inputs)
        if has_others:
            schema = pa.schema(dict.fromkeys(["user", "attribute", "value"], pa.string()))
            self._save("attributes", schema, partial(_long_rows, wide), *inputs)

    def _rename(self, kind: str, names: Names) -> Names:
        key, schema = self.key, pa.schema({kind: pa.string(), "pseudonym": pa.string()})

        def pseudonyms_of(own: pa.Table) -> pa.Table:
            """The first letter keeps a spreadsheet from taking one for a number."""
            texts = (f"{kind[0]}{each:016x}" for each in keyed_hashes(key, kind, own).tolist())
            return pa.table({kind: pa.array(texts, pa.string())})

        pseudonyms = self.engine.map(pseudonyms_of, names)
        self.engine.save(
            lambda own, new: [pa.table([own[kind], new[kind]], schema=schema)],
            names,
            pseudonyms,
            schema=schema,
            location=self.out / PSEUDONYMS[kind].name,
        )
        return pseudonyms

    def _save(self, name: str, schema: pa.Schema, writable: Writable, *inputs: Pieces[Any]) -> None:
        """The order follows from the written rows alone, so it cannot tell where one came from."""
        parts = parts_for(sum(self.engine.ask(len, inputs[0])))
        plain = pa.schema({f"column_{at}": field.type for at, field in enumerate(schema)})
        with_draws = plain.append(pa.field("draw", pa.float64()))

        def shuffle(*pieces: Any) -> Iterator[tuple[int, pa.Table]]:
            rows, hashes = writable(*pieces)
            draws = seeded_draws(0, "order", hashes)
            table = pa.table([*rows.columns, draws], with_draws.names)
            return scatter((draws * parts).astype(int), table)

        def in_turn(_: int, mail: list[pa.Table]) -> Iterator[pa.Table]:
            rows = in_order(concat_matching(with_draws, mail), "draw")
            yield rows.select(plain.names).rename_columns(schema.names)

        mail = self.engine.send(shuffle, *inputs)
        self.engine.save(in_turn, numbers(parts), mail, schema=schema, location=self.out / name)
        self.engine.drop(mail)


def _of_links(table: str, graph: Graph) -> tuple[pa.Schema, Writable]:
    own, further = _OWN_HEADINGS[table], columns_of(graph, table, "further")
    is_rated = graph.counts["bare_likes"] < graph.counts["behavior_rows"]
    is_rated &= bool(columns_of(graph, table, "ratings"))
    is_undirected = table == "edges" and not columns_of(graph, table, "direction")
    fields = [(name, pa.string()) for name in own[:2]] + [("value", pa.float32())] * is_rated
    fields += [
        (f"{table} " * (normalized_heading(each.heading) in own) + each.heading, pa.string())
        for each in further
    ]

    def writable(
        rows: pa.Table, users: list[pa.Table], others: list[pa.Table], *marks: list[Hashes]
    ) -> tuple[pa.Table, Hashes]:
        ends, hashes = [rows["id"].to_numpy(), rows["other"].to_numpy()], link_marks(rows, *marks)
        if is_undirected:
            first, second = (hash_of(hashes, rows_at(marks[0], end)) for end in ends)
            ends = list(np.where(first < second, ends, ends[::-1]))
        columns = [names_at(users, ends[0]), names_at(others, ends[1])]
        if is_rated:
            columns.append(pc.if_else(rows["is_rated"], rows["value"], None))
        columns += [rows[name_in_rows(column)] for column in further]
        return pa.table(columns, [name for name, _ in fields]), hashes

    return pa.schema(fields), writable


def _sort_attributes(
    engine: Engine, graph: Graph, audited: Collection[str]
) -> tuple[list[str], bool]:
    """The attributes that can be columns of `profiles`, and whether there are any others.

    One cannot if a user has several values of it, or if its name would be no heading of its own.
    """

    def count(own: pa.Table) -> tuple[int, list[str]]:
        pairs = own.group_by(["attribute", "id"]).aggregate([("value", "count")])
        return len(own), pairs.filter(pc.field("value_count") > 1)["attribute"].unique().to_pylist()

    totals, several = zip(*engine.ask(count, graph.attributes), strict=True)
    sizes, excluded = attribute_rows(engine, graph, ()), set(audited).union(*several)
    headings = Counter(["user", *map(normalized_heading, sizes)])
    wide = [
        name
        for name in [*sizes][:MAX_ATTRIBUTES]
        if name not in excluded and name == name.strip() and headings[normalized_heading(name)] == 1
        if not (INDEX_HEADING.fullmatch(name) or NO_HEADING.fullmatch(name))
    ]
    return sorted(wide), sum(sizes[name] for name in wide) < sum(totals)


def _wide_rows(
    wide: list[str], rows: pa.Table, chunk: Any, names: pa.Table, marks: Hashes
) -> tuple[pa.Table, Hashes]:
    ids = rows.filter(pc.field("attribute").isin(wide))["id"].unique()
    users = ids.to_numpy() - chunk.span.start
    of_each = (rows.filter(pc.field("attribute") == name).combine_chunks() for name in wide)
    cells = [own["value"].take(pc.index_in(ids, own["id"])) for own in of_each]
    return pa.table([names["user"].take(users), *cells], ["user", *wide]), marks[users]


def _long_rows(
    wide: list[str], rows: pa.Table, chunk: Any, names: pa.Table, marks: Hashes
) -> tuple[pa.Table, Hashes]:
    rows = rows.filter(~pc.field("attribute").isin(pa.array(wide, pa.string())))
    users = rows["id"].to_numpy() - chunk.span.start
    hashes = hash_of(
        marks[users], *(text_hashes(name, rows[name]) for name in ("attribute", "value"))
    )
    return rows.set_column(0, "user", names["user"].take(users)), hashes
