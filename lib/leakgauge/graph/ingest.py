"""The job `ingest`: building a graph from tables, by numbering its names and merging repeats."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from leakgauge.arrays import Flags
from leakgauge.caveats import Caveat, by_weight, warning
from leakgauge.engines.choice import ENGINES, choose_engine
from leakgauge.engines.engine import DRIVER, Engine, Pieces, SavedTable
from leakgauge.engines.numbering import CodedBatch, code_names, ids_of, number_names, send_names
from leakgauge.graph import network
from leakgauge.graph.chunks import Chunking, Entries, flags_at
from leakgauge.graph.keeping import CellKeeper, possible_columns
from leakgauge.graph.network import Graph, GraphShape, Links, measure_links
from leakgauge.graph.product import spectral_radius
from leakgauge.graph.published import unseen_doubts
from leakgauge.graph.settings import LIKE_VALUE, IngestSettings
from leakgauge.graph.store import save_graph
from leakgauge.outcome import Outcome, Run
from leakgauge.runs.workspace import Workspace
from leakgauge.sentences import counted, quoted
from leakgauge.tables.table import Table, save_together

log = logging.getLogger("leakgauge")

NAME_COLUMNS = {"user": ("src", "dst", "user"), "item": ("item",)}  # that hold each kind of name
ATTRIBUTE_TABLES = ("attributes", "profiles")  # the rows of both are those of attributes
EXAMPLES = 5  # ids that the log shows, where tables seem to write ids differently


def run(settings: IngestSettings, run: Run) -> Outcome:
    tables = save_graph_tables(run.open_tables(), run.workspace)
    name = choose_engine(settings.engine, size_of(tables))
    engine = ENGINES[name](run.workspace)
    graph = build_graph(engine, tables, settings.like_value, settings.directed)
    store = save_graph(engine, graph, run.result)
    shape, counts = store.shape, store.counts
    lines = [
        f"The store holds {counted(shape.users, 'user')}, {counted(shape.edges, 'edge')}, and "
        f"{counted(shape.behaviors, 'behavior')} on {counted(shape.items, 'item')}.",
        f"Repeated rows that were merged: edges {counts['repeated_edges']:,}, behaviors "
        f"{counts['repeated_behaviors']:,}, attributes {counts['repeated_attributes']:,}.",
        f"Rows that make no link and no value: edges from a user to themselves "
        f"{counts['self_loops']:,}, empty attribute values {counts['empty_attribute_values']:,}.",
    ]
    further = [each.name for each in store.columns if each.holds == "further" and each.is_kept]
    if further:
        lines.append(f"Further columns that were kept: {quoted(list(filter(None, further)))}.")
    if store.directed:
        mutual = f"{counts['mutual_edges']:,} of the edges go both ways"
        lines.insert(1, f"Directed: {counts['follows']:,} follows; {mutual}.")
    engine_figures = network.describe_engine(name, engine, shape)
    figures = {"counts": counts, "graph": shape.describe(), "engine": engine_figures}
    return Outcome(figures, lines=lines, caveats=[*store.caveats, *unseen_doubts(store.columns)])


def save_graph_tables(tables: Mapping[str, Table], workspace: Workspace) -> list[SavedTable]:
    """Check and keep the rows of a graph's tables. Profiles become rows of attributes."""
    names = (*ATTRIBUTE_TABLES, "edges", "behaviors")
    return save_together([tables[name] for name in names if name in tables], workspace)


def size_of(tables: Sequence[SavedTable]) -> int:
    """The rows by which an engine is chosen. Each cell of a further column counts as one."""
    return sum(table.count * (1 + len(table.further)) for table in tables)


def build_graph(
    engine: Engine,
    tables: Sequence[SavedTable],
    like_value: float = LIKE_VALUE,
    directed: bool = False,
    has_labels: bool = True,
) -> Graph:
    """Give users and items ids, merge repeated rows, and count all that was merged or dropped.

    Unless it `has_labels` among its own attributes, an audit may score any of its users.
    """
    rows_read = Counter({rows.name: rows.count for rows in tables})
    rows_read["attributes"] += rows_read["profiles"]
    with engine.stage("number users") as stage:
        batches = stage.map(lambda batch: code_names(batch.name, batch.table, NAME_COLUMNS), tables)
        users = number_names(stage, batches, "user")
        chunking = Chunking.of(users.count, max(2 * rows_read["edges"], rows_read["behaviors"]))
        user_names = network.gather_names(
            stage, chunking, send_names(stage, users, chunking.chunk_rows), "user"
        )
    with engine.stage("number items") as stage:
        items = number_names(stage, batches, "item")
        item_chunking = Chunking.of(items.count, 0)
        item_names = network.gather_names(
            stage, item_chunking, send_names(stage, items, item_chunking.chunk_rows), "item"
        )
    with engine.stage("merge rows") as stage:
        first_rows, has_ratings = _measure_batches(stage, batches)
        disclosers = min(users.count, rows_read["attributes"]) if has_labels else users.count
        keeper = CellKeeper(possible_columns(tables), disclosers, has_ratings, not has_labels)
        address = partial(_route_batch, chunking, like_value, keeper, first_rows)
        mail = stage.send(address, batches.numbers(), batches, users.replies, items.replies)
        stage.drop(batches, users.replies, users.ranges, items.replies, items.ranges)
        friends = network.gather_links(stage, chunking, mail, network.ENDS)
        behaviors = network.gather_links(stage, chunking, mail, network.BEHAVIORS)
        attributes = network.gather_attributes(stage, chunking, mail)
        cells = stage.map(keeper.gather, chunking.chunks, mail)
        sizes = measure_links(stage, friends, behaviors)
        dropped: Counter[str] = sum(mail.answers, Counter())
        edges, edge_rows = sizes["edges"], rows_read["edges"] - dropped["self_loops"]
        distinct = sum(stage.ask(lambda each: len(each.as_src()), friends)) if directed else edges
        stage.drop(mail)
        id_counts = _match_ids(stage, user_names, friends, behaviors, attributes)
    with engine.stage("spectral radius") as stage:
        radius = spectral_radius(stage, friends, chunking) if sizes["edges"] else 0.0

    counts = {
        "users": users.count,
        "items": items.count,
        "edge_rows": rows_read["edges"],
        "behavior_rows": rows_read["behaviors"],
        "attribute_rows": rows_read["attributes"],
        **{name: sizes[name] for name in ("edges", "behaviors")},
        **{name: dropped[name] for name in ("self_loops", "bare_likes", "empty_attribute_values")},
        **id_counts,
        **({"follows": distinct, "mutual_edges": distinct - edges} if directed else {}),
        "cells": sum(count for count, _ in cells.answers),
        "repeated_edges": edge_rows - distinct,
        "repeated_behaviors": rows_read["behaviors"] - sizes["behaviors"],
        "repeated_attributes": (
            rows_read["attributes"] - dropped["empty_attribute_values"] - id_counts["attributes"]
        ),
    }
    shape = GraphShape(
        users.count,
        items=items.count,
        spectral_radius=radius,
        chunk_rows=chunking.chunk_rows,
        **sizes,
    )
    caveats = by_weight(
        [
            *_missing_evidence(counts, shape.linked_users),
            *(caveat for table in tables for caveat in table.caveats),
        ]
    )
    filled = set().union(*(numbers for _, numbers in cells.answers))
    links = Links(shape, friends, behaviors, cells, keeper.found_in(filled))
    marks = {rows.decimal for rows in tables if rows.name in ATTRIBUTE_TABLES}
    decimal = marks.pop() if len(marks) == 1 else None
    return Graph(
        links, user_names, item_names, attributes, counts, tuple(caveats), directed, decimal
    )


def _measure_batches(engine: Engine, batches: Pieces[CodedBatch]) -> tuple[dict[int, int], bool]:
    """The place in its table of each batch's first row, and whether any behavior has a rating."""

    def measure(key: int, batch: CodedBatch) -> tuple[int, str, int, bool]:
        rows = batch.table
        is_rated = batch.name == "behaviors" and rows["value"].null_count < len(rows)
        return key, batch.name, int(_starts_row(rows).sum()), is_rated

    measured, first_rows = sorted(engine.ask(measure, batches.numbers(), batches)), {}
    so_far: Counter[str] = Counter()
    for key, name, rows, _ in measured:
        first_rows[key] = so_far[name]
        so_far[name] += rows
    return first_rows, any(is_rated for *_, is_rated in measured)


def _starts_row(rows: pa.Table) -> Flags:
    """Whether each starts a row of the user's table, as not all that come from profiles do."""
    has_several = "starts_row" in rows.column_names
    return np.asarray(rows["starts_row"]) if has_several else np.ones(len(rows), bool)


def _route_batch(
    chunking: Chunking,
    like_value: float,
    keeper: CellKeeper,
    first_rows: Mapping[int, int],
    key: int,
    batch: CodedBatch,
    users: list[pa.Table],
    items: list[pa.Table],
) -> Iterator[tuple[int, pa.Table | Counter[str]]]:
    """Put ids in place of a batch's names, and mail its rows and cells to their chunks.

    The answer counts the rows that were dropped or filled in.
    """
    table, user_ids = batch.table, ids_of(users)
    row = first_rows[key] - 1 + np.cumsum(_starts_row(table))
    row = row.astype(np.int32 if row[-1] < 2**31 else np.int64)
    ids = user_ids[table["src" if batch.name == "edges" else "user"].to_numpy()]
    places = {"id": ids, "row": row}
    if batch.name == "edges":
        places["other"] = dst = user_ids[table["dst"].to_numpy()]
        rows = pa.table({"src": ids, "dst": dst, "row": row}).filter(ids != dst)
        yield DRIVER, Counter(self_loops=len(table) - len(rows))
    elif batch.name == "behaviors":
        places["other"] = liked = ids_of(items)[table["item"].to_numpy()]
        values = table["value"].fill_null(like_value).to_numpy().astype(np.float32)
        rows = pa.table({"id": ids, "item": liked, "value": values, "row": row})
        yield DRIVER, Counter(bare_likes=table["value"].null_count)
    else:
        rows = table.select(["attribute", "value"]).append_column("id", pa.array(ids)).drop_null()
        yield DRIVER, Counter(empty_attribute_values=len(table) - len(rows))
    for each in (rows, *keeper.of_batch(batch.name, table, pa.table(places))):
        yield from network.route_to_chunks(chunking, each)


def _match_ids(engine: Engine, *graph: Pieces[pa.Table | Entries]) -> dict[str, int]:
    """Count the users whom one table knows and the others do not: the sign of mismatched ids."""

    def match(
        users: pa.Table, friends: Entries, behaviors: Entries, attributes: pa.Table
    ) -> tuple[dict[str, int], list[str], list[str]]:
        has_friends, is_active = friends.row_counts() > 0, behaviors.row_counts() > 0
        discloses = flags_at(friends.span, attributes["id"])
        is_linked = has_friends | is_active
        counts = {
            "attributes": len(attributes),
            "users_with_attributes": int(discloses.sum()),
            "users_only_in_attributes": int((discloses & ~is_linked).sum()),
            "users_with_behaviors": int(is_active.sum()),
            "users_with_friends": int(has_friends.sum()),
        }
        unlinked, linked = (
            users["user"].filter(chosen)[:EXAMPLES].to_pylist()
            for chosen in (discloses & ~is_linked, is_linked)
        )
        return counts, unlinked, linked

    parts, unlinked, linked = zip(*engine.ask(match, *graph), strict=True)
    if any(unlinked):
        for description, names in [
            ("only in attributes", unlinked),
            ("in edges or behaviors", linked),
        ]:
            examples = [name for chunk_names in names for name in chunk_names][:EXAMPLES]
            log.warning("ids %s: %s", description, quoted(examples))
    return {name: sum(part[name] for part in parts) for name in parts[0]}


def _missing_evidence(counts: dict[str, int], linked_users: int) -> Iterator[Caveat]:
    """Warnings of tables that are absent, or whose ids do not meet."""
    if unmatched := counts["users_only_in_attributes"]:
        yield warning(
            f"No friend and no behavior was found for {unmatched:,} of the "
            f"{counted(counts['users_with_attributes'], 'user')} with attributes. If the tables "
            "write ids differently, the risk is understated; the log has examples of both."
        )
    friends, active = counts["users_with_friends"], counts["users_with_behaviors"]
    if friends and active and friends + active - linked_users < 0.01 * min(friends, active):
        yield warning(
            "Hardly any user with behaviors appears in the edges. If the tables write ids "
            "differently, the risk is understated."
        )
    if not counts["edges"]:
        yield warning("There are no edges, so the risk does not cover publishing friendships.")
    if not counts["behaviors"]:
        yield warning(
            "There are no behaviors, so the risk does not cover publishing likes or ratings."
        )
