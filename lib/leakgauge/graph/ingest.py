"""The job `ingest`: building a graph from tables, by numbering its names and merging repeats."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from leakgauge.arrays import Floats
from leakgauge.caveats import Caveat, by_weight, warning
from leakgauge.engines.choice import ENGINES, choose_engine
from leakgauge.engines.engine import DRIVER, Engine, PieceAndAnswer, Pieces, SavedTable
from leakgauge.engines.numbering import CodedBatch, code_names, ids_of, number_names, send_names
from leakgauge.graph import network
from leakgauge.graph.chunks import Chunking, Dense, Entries
from leakgauge.graph.network import Graph, GraphShape, Links, measure_links
from leakgauge.graph.product import spectral_radius
from leakgauge.graph.settings import LIKE_VALUE, IngestSettings
from leakgauge.graph.store import save_graph
from leakgauge.outcome import Outcome, Run
from leakgauge.runs.workspace import Workspace
from leakgauge.sentences import counted, quoted
from leakgauge.tables.table import Table, save_together

log = logging.getLogger("leakgauge")

NAME_COLUMNS = {"user": ("src", "dst", "user"), "item": ("item",)}  # that hold each kind of name
EXAMPLES = 5  # ids that the log shows, where tables seem to write ids differently
# A pair is mutual if it is listed in both directions. An undirected list has hardly any such pairs,
# or nothing else. A share between these two is a sign of direction.
MIN_MUTUAL_SHARE, MAX_MUTUAL_SHARE = 0.1, 0.95
MIN_MUTUAL_PAIRS = 20


def run(settings: IngestSettings, run: Run) -> Outcome:
    tables = save_graph_tables(run.open_tables(), run.workspace)
    name = choose_engine(settings.engine, sum(table.count for table in tables))
    engine = ENGINES[name](run.workspace)
    graph = build_graph(engine, tables, settings.like_value, settings.directed)
    store = save_graph(engine, graph, run.result)
    shape, counts = store.shape, store.counts
    lines = [
        f"The store holds {counted(shape.users, 'user')}, {counted(shape.edges, 'edge')}, and "
        f"{counted(shape.behaviors, 'behavior')} on {counted(shape.items, 'item')}.",
        f"Repeated rows that were merged: edges {counts['repeated_edges']:,}, behaviors "
        f"{counts['repeated_behaviors']:,}, attributes {counts['repeated_attributes']:,}.",
        f"Rows that were dropped: edges from a user to themselves {counts['self_loops']:,}, empty "
        f"attribute values {counts['empty_attribute_values']:,}.",
    ]
    if store.directed:
        mutual = f"{counts['mutual_edges']:,} of the edges go both ways"
        lines.insert(1, f"Directed: {counts['follows']:,} follows; {mutual}.")
    engine_figures = network.describe_engine(name, engine, shape)
    figures = {"counts": counts, "graph": shape.describe(), "engine": engine_figures}
    return Outcome(figures, lines=lines, caveats=store.caveats)


def save_graph_tables(tables: Mapping[str, Table], workspace: Workspace) -> list[SavedTable]:
    """Check and keep the rows of a graph's tables. Profiles become rows of attributes."""
    names = ("attributes", "profiles", "edges", "behaviors")
    return save_together([tables[name] for name in names if name in tables], workspace)


def build_graph(
    engine: Engine,
    tables: Sequence[SavedTable],
    like_value: float = LIKE_VALUE,
    directed: bool = False,
) -> Graph:
    """Give users and items ids, merge repeated rows, and count all that was merged or dropped."""
    rows_read = Counter({rows.name: rows.count for rows in tables})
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
        address = partial(_route_batch, chunking, like_value)
        mail = stage.send(address, batches, users.replies, items.replies)
        stage.drop(batches, users.replies, users.ranges, items.replies, items.ranges)
        friends = network.gather_links(stage, chunking, mail, network.FRIENDS)
        behaviors = network.gather_links(stage, chunking, mail, network.BEHAVIORS)
        attributes = network.gather_attributes(stage, chunking, mail)
        sizes = measure_links(stage, friends, behaviors)
        dropped: Counter[str] = sum(mail.answers, Counter())
        edges, edge_rows = sizes["edges"], rows_read["edges"] - dropped["self_loops"]
        follows, followers, first_shares, direction_caveats = None, None, None, []
        if directed:
            follows, followers = network.gather_follows(stage, chunking, mail)
        elif edges:
            first_shares, mutual = _first_shares(stage, chunking, mail, edges, edge_rows)
            headings = next(rows.headings for rows in tables if rows.name == "edges")
            direction_caveats = _signs_of_direction(edges, mutual, edge_rows, headings)
        stage.drop(mail)
        id_counts = _match_ids(stage, user_names, friends, behaviors, attributes)
    with engine.stage("spectral radius") as stage:
        radius = spectral_radius(stage, friends, chunking) if sizes["edges"] else 0.0

    distinct = sum(follows.answers) if follows else edges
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
            *direction_caveats,
            *(caveat for table in tables for caveat in table.caveats),
        ]
    )
    links = Links(shape, friends, behaviors, follows, followers)
    decimal = next((rows.decimal for rows in tables if rows.name == "attributes"), None)
    return Graph(
        links, user_names, item_names, attributes, counts, tuple(caveats), first_shares, decimal
    )


def _route_batch(
    chunking: Chunking,
    like_value: float,
    batch: CodedBatch,
    users: list[pa.Table],
    items: list[pa.Table],
) -> Iterator[tuple[int, pa.Table | Counter[str]]]:
    """Put ids in place of a batch's names, and mail its rows to their chunks.

    The answer counts the rows that were dropped or filled in.
    """
    table, user_ids = batch.table, ids_of(users)
    if batch.name == "edges":
        src, dst = (user_ids[table[end].to_numpy()] for end in ("src", "dst"))
        rows = pa.table({"src": src, "dst": dst}).filter(src != dst)
        yield DRIVER, Counter(self_loops=len(table) - len(rows))
    elif batch.name == "behaviors":
        ids, liked = user_ids[table["user"].to_numpy()], ids_of(items)[table["item"].to_numpy()]
        values = table["value"].fill_null(like_value).to_numpy().astype(np.float32)
        rows = pa.table({"id": ids, "item": liked, "value": values})
        yield DRIVER, Counter(bare_likes=table["value"].null_count)
    else:
        ids = pa.array(user_ids[table["user"].to_numpy()])
        rows = table.select(["attribute", "value"]).append_column("id", ids).drop_null()
        yield DRIVER, Counter(empty_attribute_values=len(table) - len(rows))
    yield from network.route_to_chunks(chunking, rows)


def _match_ids(engine: Engine, *graph: Pieces[pa.Table | Entries]) -> dict[str, int]:
    """Count the users whom one table knows and the others do not: the sign of mismatched ids."""

    def match(
        users: pa.Table, friends: Entries, behaviors: Entries, attributes: pa.Table
    ) -> tuple[dict[str, int], list[str], list[str]]:
        has_friends, is_active = friends.row_counts() > 0, behaviors.row_counts() > 0
        discloses = np.isin(friends.span, attributes["id"].to_numpy())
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


def _first_shares(
    engine: Engine, chunking: Chunking, mail: network.Mail, edges: int, rows: int
) -> tuple[Dense, int]:
    """The share of each user's edge rows in which they are `src`, and the number of mutual pairs.

    Without `--directed` the order of an edge's ends should mean nothing, but it is still published.
    So it is kept for the audit to attack.

    Counting mutual pairs takes a sort, so they are given as 0 where too few rows repeat to matter.
    """
    may_be_mutual = rows - edges >= MIN_MUTUAL_SHARE * edges

    def gather(chunk: int, parts: list[pa.Table]) -> PieceAndAnswer[Floats]:
        span, (ids, others, is_src) = chunking.span(chunk), network.edge_ends(parts)
        cells = 2 * (ids - span.start) + is_src
        second, first = np.bincount(cells, minlength=2 * len(span)).reshape(-1, 2).T
        shares = np.divide(first, first + second, np.full(len(span), 0.5), where=first + second > 0)
        ordered_pairs = len(Entries.of(span, ids[is_src], others[is_src])) if may_be_mutual else 0
        return PieceAndAnswer(shares.astype(np.float32), ordered_pairs)

    shares = engine.map(gather, chunking.chunks, mail)
    return shares, sum(shares.answers) - edges if may_be_mutual else 0


def _signs_of_direction(
    edges: int, mutual: int, rows: int, headings: Sequence[str]
) -> list[Caveat]:
    """A warning, if edges that were given as undirected look directed."""
    # Rows that are drawn at random repeat in the same direction as often as in the other one.
    repeated = rows - edges - mutual
    is_chance = mutual / 2 <= repeated <= 3 * mutual
    if mutual > MAX_MUTUAL_SHARE * edges:
        return []
    if mutual >= max(MIN_MUTUAL_SHARE * edges, MIN_MUTUAL_PAIRS) and not is_chance:
        reason = (
            f"{mutual:,} of the {edges:,} pairs are listed in both directions and the rest in one"
        )
    elif any("follow" in heading.casefold() for heading in headings):
        reason = "their column headings mention following"
    else:
        return []
    return [
        warning(
            f"The edges look directed: {reason}. If each row means that src follows dst, give "
            "--directed with the edges. Without it the risk may be understated."
        )
    ]
