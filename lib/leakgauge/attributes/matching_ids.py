"""Signs that the tables write ids in different ways, so that the attacks saw too little."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.caveats import Caveat, doubt
from leakgauge.engines.engine import Batch, Engine, SavedTable
from leakgauge.engines.tables import by_keys, parts_for
from leakgauge.graph.chunks import flags_at
from leakgauge.graph.network import Graph
from leakgauge.sentences import counted, quoted

# A table's ids are doubted if it has under this fraction of the labelled users that it would have
# if they were as likely to be in it as anyone.
MIN_OVERLAP = 1 / 3
MIN_TWIN_SHARE = 0.005  # of the users with attributes; a few ids are alike by chance
EXAMPLES = 3
_BARE_ID = r"^(.+)@.*$|^.*[:/|](.+)$|^\D*(\d+)\D*$"  # as in kim@x.org, forum:kim and u17


def overlap_doubts(counts: Mapping[str, int]) -> Iterator[Caveat]:
    """The ids need not look alike for this. `counts` are a graph's and its split's."""
    for kind, table in [("friends", "edges"), ("behaviors", "behaviors")]:
        reached = counts[f"labelled_users_with_{kind}"]
        expected = counts["labelled_users"] * counts[f"users_with_{kind}"] / counts["users"]
        if reached < MIN_OVERLAP * expected:
            yield doubt(
                f"Of the users who disclosed the attribute, only {reached:,} in "
                f"{counts['labelled_users']:,} appear in the {table}, so the attacks had little "
                "to go on. If the tables write ids differently, the risk is understated."
            )


def twin_doubts(engine: Engine, graph: Graph, targets: SavedTable | None) -> list[Caveat]:
    """Count the *twins*: ids without attributes that look like an id with some.

    Two ids look alike if they are equal but for case, accents, punctuation, leading zeros and a
    final .0, or if one is the other's bare id.
    """
    chunking, parts = graph.links.shape.chunking, parts_for(2 * graph.counts["users"])

    def is_plain(names: pa.ChunkedArray) -> bool:
        return bool(pc.all(pc.match_substring_regex(names, r"^(0|[1-9]\d*)$"), min_count=0).as_py())

    def send_users(chunk: int, users: pa.Table, rows: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        discloses = flags_at(chunking.span(chunk), rows["id"])
        return by_keys(_spellings(users["user"], discloses), ["key"], parts)

    def send_targets(batch: Batch) -> Iterator[tuple[int, pa.Table]]:
        names = batch.table["user"]
        return by_keys(_spellings(names, np.zeros(len(names), bool)), ["key"], parts)

    answers = engine.ask(lambda users: is_plain(users["user"]), graph.users)
    if targets:
        answers += engine.ask(lambda batch: is_plain(batch.table["user"]), [targets])
    if all(answers):
        return []
    mail = [engine.send(send_users, chunking.chunks, graph.users, graph.attributes)]
    mail += [engine.send(send_targets, [targets])] if targets else []
    found = engine.ask(_twins, *mail)
    engine.drop(*mail)
    twins = sum(count for count, _ in found)
    if twins < max(1, MIN_TWIN_SHARE * graph.counts["users_with_attributes"]):
        return []
    examples = sorted(pair for _, pairs in found for pair in pairs)[:EXAMPLES]
    # Ids name people, so they go to the terminal and the log, and not to the report.
    engine.workspace.progress.say(f"These ids look alike: {'; '.join(map(quoted, examples))}")
    return [
        doubt(
            f"The tables seem to write ids in different ways: {counted(twins, 'id')} without any "
            "attribute would match one that has some, but for case, punctuation, leading zeros or "
            "a prefix. An outsider would join them, so the audit cannot pass. Write each user's id "
            "in one way; the log has examples."
        )
    ]


def _spellings(names: pa.ChunkedArray, discloses: np.ndarray) -> pa.Table:
    """Each name under its own `key`, and under that of any bare id in it."""

    def key_of(texts: pa.ChunkedArray) -> pa.ChunkedArray:
        plain = pc.utf8_lower(pc.utf8_normalize(texts, "NFKD"))
        plain = pc.replace_substring_regex(plain, r"\.0+$|[^\pL\pN]", "")
        return pc.replace_substring_regex(plain, r"(^|\D)0+(\d)", r"\1\2")

    names = names.cast(pa.string())
    whole = key_of(names)
    part = key_of(pc.replace_substring_regex(names, _BARE_ID, r"\1\2\3"))
    rows = pa.table({"name": names, "discloses": discloses})
    as_part = rows.append_column("key", part).filter(pc.not_equal(part, whole))
    return pa.concat_tables(
        each.append_column("is_whole", pa.repeat(is_whole, len(each)))
        for each, is_whole in [(rows.append_column("key", whole), True), (as_part, False)]
    ).filter(pc.field("key") != "")


def _twins(*mail: list[pa.Table]) -> tuple[int, list[tuple[str, str]]]:
    """The number of twins among one part's keys, and a few with the ids that they look like."""
    rows = pa.concat_tables(part for received in mail for part in received)
    known = rows.filter(rows["discloses"])
    others = rows.filter(pc.invert(pc.is_in(rows["name"], known["name"].combine_chunks())))
    pairs = pa.concat_tables(
        others.filter(pc.field("is_whole") | (not ours_must_be_whole)).join(
            theirs.group_by("key").aggregate([("name", "min")]), "key", join_type="inner"
        )
        for ours_must_be_whole, theirs in [(True, known), (False, known.filter(known["is_whole"]))]
    )
    twins = pairs.group_by("name").aggregate([("name_min", "min")]).sort_by("name")
    return len(twins), [tuple(row.values()) for row in twins[:EXAMPLES].to_pylist()]
