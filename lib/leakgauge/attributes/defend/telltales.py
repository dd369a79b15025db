"""Cells that tell whose row it is, wherever a remedy puts the row.

The attacks credit a row to the user under whose id it stands, so they cannot see this. A column
*names* users if its cells hold their real ids or other names, and then no release may have it. It
*binds* rows if one user's cells are alike, as a device or the times of one sitting are. Dealt rows
could be sorted back by it, so `blend` shuffles it.

Cells can also *chain* a user's rows without being alike: the id of the event before, the seconds
since then, a running total. There are too many ways to test for, so `blend` shuffles every column
that has room for such a pointer. All this is found on a sample of the users.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.caveats import Caveat, doubt
from leakgauge.engines.engine import Engine
from leakgauge.engines.hashing import hash_of, seeded_draws
from leakgauge.engines.tables import count_by, parts_for, summed
from leakgauge.graph.chunks import names_at
from leakgauge.graph.network import Graph
from leakgauge.graph.published import PublishedColumn
from leakgauge.graph.rows import LINK_TABLES, Rows, columns_of, name_in_rows, with_columns
from leakgauge.sentences import quoted, shell_option
from leakgauge.tables.features import Cells, ColumnFeatures

SAMPLED_ROWS, ROWS_PER_USER = 20_000, 16  # of a table, that reach the driver
# A single row can name its user, so ids are looked for in all rows of at least so many users.
SEARCHED_USERS, SEARCHED_PER_USER = 500, 2_000
MIN_NAMING_CELLS = 10
MIN_Z = 5.0
# An attribute names users if so many of its values, and such a share, are texts of one user alone.
MIN_OWN_TEXTS, OWN_TEXT_SHARE = 50, 0.8
# How alike two cells of one user may be, from 0 (as any two) to 1 (the same). Ratings get more
# room, since they are worthless apart from their items, and people differ in how mild they are.
MAX_BINDING = {"further": 0.03, "ratings": 0.5}
MIN_PAIRS_PER_ROW = 0.2  # with fewer rows of the same users, no column can be shown not to bind
MIN_REPEATED_ITEMS = 50  # rows on an item that another user has too, to show that cells follow it
FEW_CELLS = 32  # so many combinations of cells are too few to point to one row of a pool

_ENDS = {"edges": ["id", "other"], "behaviors": ["id"], "profiles": ["id"]}  # that are users


@dataclass(frozen=True)
class Telltales:
    naming: list[str]  # by the names that --withheld takes
    binding: dict[PublishedColumn, float]  # each with its strength
    chaining: list[PublishedColumn]  # further columns that could do so

    @property
    def dealt_apart(self) -> list[PublishedColumn]:
        return list(dict.fromkeys([*self.binding, *self.chaining]))


def find_telltales(engine: Engine, graph: Graph, tables: Mapping[str, Rows]) -> Telltales:
    """`graph` has the users' real names, and the columns of the `tables`."""
    texts: dict[str, pd.Series] = {}  # some cells of each column
    naming, binding, chaining = set(), {}, []

    def note_texts(name: str, cells: pd.Series, rows: pd.DataFrame, ends: Sequence[str]) -> None:
        texts[name] = cells[rows["is_drawn"]]
        if _holds_own_ids(cells, [rows[f"{end} name"] for end in ends]):
            naming.add(name)

    for table in (table for table in LINK_TABLES if table in tables):
        further, items = columns_of(graph, table, "further"), columns_of(graph, table, "items")
        if not (columns := [*further, *columns_of(graph, table, "ratings")]) and not items:
            continue
        rows = _sample(engine, graph, table, tables[table])
        for column in [*further, *items]:
            cells = rows["other name" if column in items else name_in_rows(column)]
            note_texts(str(column.name), cells, rows, _ENDS[table])
        rows = rows[rows["is_drawn"]]
        for column in columns:
            strength = max(_binding(rows, end, column, graph.decimal) for end in _ENDS[table])
            if strength > MAX_BINDING[column.holds]:
                binding[column] = strength
        chaining += _chaining(rows, columns, graph.decimal)
    if "profiles" in tables:
        profiles = _sample(engine, graph, "profiles", tables["profiles"])
        for name, rows in profiles.groupby("attribute"):
            note_texts(f"profiles.{name}", rows["value"], rows, ["id"])
    return Telltales(
        sorted(naming.union(_holding_any_ids(engine, graph, texts))), binding, chaining
    )


def naming_doubts(
    engine: Engine, graph: Graph, names: Sequence[str], keeps_ids: bool
) -> list[Caveat]:
    """`names` has the columns that hold real ids. A public user's name may stand anywhere."""
    own_texts = () if keeps_ids else _attributes_of_own_texts(engine, graph)
    if not (names := sorted({*names, *own_texts})):
        return []
    return [
        doubt(
            f"The cells of {quoted(names)} hold users' real ids, or texts that are one user's "
            "own. They would tell whom a row is about wherever it stands, so the release "
            f"cannot pass with them. Give {shell_option('--withheld', *names)}."
        )
    ]


def _sample(engine: Engine, graph: Graph, table: str, rows: Rows) -> pd.DataFrame:
    """The rows of random users, with their ends' names. `is_drawn` marks a smaller sample."""
    share = SAMPLED_ROWS * (5 if table == "profiles" else 1) / max(1, sum(engine.ask(len, rows)))
    searched_share = max(share, SEARCHED_USERS / max(1, graph.links.shape.linked_users))

    def draw(own: pa.Table, users: list[pa.Table], others: list[pa.Table]) -> pa.Table:
        is_searched, is_drawn = np.zeros((2, len(own)), bool)
        for ids in (own[end].to_numpy() for end in _ENDS[table]):
            draws = seeded_draws(0, "telltales", ids)
            chosen = np.flatnonzero(draws < searched_share)
            turns = np.zeros(len(chosen))  # of each row among its user's
            if table != "profiles":
                chosen = chosen[np.argsort(hash_of(own["link"].to_numpy()[chosen]), kind="stable")]
                turns = pd.Series(chosen).groupby(ids[chosen]).cumcount().to_numpy()
            is_searched[chosen[turns < SEARCHED_PER_USER]] = True
            is_drawn[chosen[(turns < ROWS_PER_USER) & (draws[chosen] < share)]] = True
        own = with_columns(own, is_drawn=is_drawn).filter(is_searched)
        known = {"id": users} if table == "profiles" else {"id": users, "other": others}
        names = {f"{end} name": names_at(each, own[end].to_numpy()) for end, each in known.items()}
        return with_columns(own, **names)

    others = graph.items if table == "behaviors" else graph.users
    return pa.concat_tables(engine.ask(draw, rows, graph.users.whole(), others.whole())).to_pandas()


def _holds_own_ids(cells: pd.Series, users: Sequence[pd.Series]) -> bool:
    """Whether more cells have their own user's id in them than have that of another user."""

    def count(ids: Any) -> int:
        named = Counter(
            user
            for cell, user in zip(cells.fillna("").tolist(), ids, strict=True)
            if user in cell and re.search(rf"(?<!\d){re.escape(user)}(?!\d)", cell)
        )
        return sum(min(times, ROWS_PER_USER) for times in named.values())

    own, by_chance = (
        sum(count(np.roll(ids, shift)) for ids in users) for shift in (0, len(cells) // 2)
    )
    return bool(own - by_chance >= max(MIN_NAMING_CELLS, MIN_Z * np.sqrt(2 * by_chance)))


def _holding_any_ids(engine: Engine, graph: Graph, texts: Mapping[str, pd.Series]) -> Iterator[str]:
    """The columns in which most cells hold some user's id. Bare numbers could be chance."""
    words = {}
    for name, column in texts.items():
        cells = column.dropna().drop_duplicates().reset_index(drop=True)
        found = pd.concat(
            [cells.str.findall(each).explode() for each in (r"[^\W_]+", r"[\w.@+-]+")]
        ).dropna()
        words[name] = (
            len(cells),
            found[found.str.contains(r"[^\W\d]") & found.str.contains(r"[\d@_]")],
        )
    wanted = pa.array({word for _, found in words.values() for word in found}, pa.string())
    if len(wanted):
        ids = engine.ask(lambda own: own.filter(pc.field("user").isin(wanted)), graph.users)
        known = set(pa.concat_tables(ids)["user"].to_pylist())
        for name, (count, found) in words.items():
            if found[found.isin(known)].index.nunique() >= max(MIN_NAMING_CELLS, count / 2):
                yield name


def _binding(rows: pd.DataFrame, owner: str, column: PublishedColumn, decimal: str | None) -> float:
    """In the form that shows it most: how much more alike one user's cells are than any two."""
    rows = rows.drop_duplicates(["link"]).assign(draw=lambda own: hash_of(own["link"].to_numpy()))
    rows = rows.sort_values([owner, "draw"])
    texts, owners = _texts(rows, column), rows[owner].to_numpy()
    if texts.nunique() < 2 or _describes_items(rows, column):
        return 0.0
    firsts = np.flatnonzero(owners[1:] == owners[:-1])
    if len(firsts) < max(2, MIN_PAIRS_PER_ROW * len(rows)):
        return float(column.holds == "further" and owner == "id")
    strangers = np.random.default_rng(0).permutation(firsts + 1)
    cells = _as_cells(texts)
    features, strengths = ColumnFeatures.of(cells, decimal), [0.0]
    for _, tokens in features.tokens(cells):
        own, others = (
            tokens.matrix[firsts].multiply(tokens.matrix[each]).sum(axis=1)
            for each in (firsts + 1, strangers)
        )
        if (excess := own - others).mean() > max(1e-6, MIN_Z * excess.std() / np.sqrt(len(excess))):
            strengths.append(float(excess.mean() / (1 - others.mean())))
    return max(strengths)


def _chaining(
    rows: pd.DataFrame, columns: Sequence[PublishedColumn], decimal: str | None
) -> list[PublishedColumn]:
    """The further columns, but for some with few cells and a time that nothing could point to."""
    texts = {each: _texts(rows, each) for each in columns if not _describes_items(rows, each)}
    varied = [column for column, own in texts.items() if own.nunique() > FEW_CELLS]
    further = [column for column in texts if column.holds == "further"]
    chaining, combined = [], np.zeros(len(rows), np.uint64)
    for column in sorted(further, key=lambda column: texts[column].nunique()):
        wider = hash_of(combined, pd.factorize(texts[column])[0])
        if len(np.unique(wider)) <= FEW_CELLS:
            combined = wider
        elif (
            varied != [column]
            or not ColumnFeatures.of(_as_cells(texts[column]), decimal).per_second
        ):
            chaining.append(column)
    return chaining


def _texts(rows: pd.DataFrame, column: PublishedColumn) -> pd.Series:
    return rows[name_in_rows(column)].astype("string").fillna("")


def _as_cells(texts: pd.Series) -> Cells:
    """Each as a person's only cell."""
    owners = np.arange(len(texts), dtype=np.int32)
    return Cells.of(len(texts), owners, pa.chunked_array([pa.array(texts, pa.string())]))


def _describes_items(rows: pd.DataFrame, column: PublishedColumn) -> bool:
    """Whether the cells follow from their items, as a genre does."""
    by_item = _texts(rows, column).groupby(rows["other"].to_numpy()).nunique()
    has_repeats = rows["link"].nunique() - len(by_item) >= MIN_REPEATED_ITEMS
    return bool(column.table == "behaviors" and has_repeats and by_item.max() == 1)


def _attributes_of_own_texts(engine: Engine, graph: Graph) -> list[str]:
    """Those in which nearly every user has words that nobody else has, such as their name."""

    def count_own(counted: pa.Table) -> pa.Table:
        is_text = pc.match_substring_regex(counted["value"], r"\pL{2}|@")
        is_own = pc.and_(pc.equal(counted["size"], 1), is_text).cast("int64")
        return summed([with_columns(counted, own=is_own)], ["attribute"], "size", "own")

    parts = parts_for(graph.counts["attributes"])
    counted = count_by(engine, graph.attributes, ["attribute", "value"], parts)
    if not (found := engine.ask(count_own, counted)):
        return []
    sums = summed(found, ["attribute"], "size", "own").to_pandas()
    is_naming = sums["own"] >= np.maximum(MIN_OWN_TEXTS, OWN_TEXT_SHARE * sums["size"])
    return [f"profiles.{name}" for name in sorted(sums["attribute"][is_naming])]
