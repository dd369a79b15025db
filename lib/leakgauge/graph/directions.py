"""What the order of an edge's two ends tells.

With `--directed`, `src` follows `dst`. Without it the order should mean nothing, but it is still
published. So it is checked for signs of direction, and kept for the audit to attack.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces
from leakgauge.graph import assembly
from leakgauge.graph.chunks import Chunking, Dense, Entries, Flags, Floats, Ids

# A pair is mutual if it is listed in both directions. An undirected list has hardly any such pairs,
# or nothing else. A share between these two is a sign of direction.
MIN_MUTUAL_SHARE, MAX_MUTUAL_SHARE = 0.1, 0.95
MIN_MUTUAL_PAIRS = 20


def gather_follows(
    engine: Engine, chunking: Chunking, mail: assembly.Mail
) -> tuple[Pieces[Entries], Pieces[Entries]]:
    """Whom each user follows, and who follows them. A chunk's answer is its number of entries."""

    def gather(as_src: bool, chunk: int, parts: list[pa.Table]) -> PieceAndAnswer[Entries]:
        ids, others, is_src = _edge_ends(parts)
        is_wanted = is_src == as_src
        entries = Entries.of(chunking.span(chunk), ids[is_wanted], others[is_wanted])
        return PieceAndAnswer(entries, len(entries))

    follows = engine.map(partial(gather, True), chunking.chunks, mail)
    followers = engine.map(partial(gather, False), chunking.chunks, mail)
    return follows, followers


def gather_first_shares(
    engine: Engine, chunking: Chunking, mail: assembly.Mail, edges: int, rows: int
) -> tuple[Dense, int]:
    """The share of each user's edge rows in which they are `src`, and the number of mutual pairs.

    Counting mutual pairs takes a sort, so they are given as 0 where too few rows repeat to matter.
    """
    may_be_mutual = rows - edges >= MIN_MUTUAL_SHARE * edges

    def gather(chunk: int, parts: list[pa.Table]) -> PieceAndAnswer[Floats]:
        span, (ids, others, is_src) = chunking.span(chunk), _edge_ends(parts)
        cells = 2 * (ids - span.start) + is_src
        second, first = np.bincount(cells, minlength=2 * len(span)).reshape(-1, 2).T
        shares = np.divide(first, first + second, np.full(len(span), 0.5), where=first + second > 0)
        ordered_pairs = len(Entries.of(span, ids[is_src], others[is_src])) if may_be_mutual else 0
        return PieceAndAnswer(shares.astype(np.float32), ordered_pairs)

    shares = engine.map(gather, chunking.chunks, mail)
    return shares, sum(shares.answers) - edges if may_be_mutual else 0


def _edge_ends(parts: list[pa.Table]) -> tuple[Ids, Ids, Flags]:
    rows = assembly.concat_matching(assembly.ENDS, parts)
    return rows["id"].to_numpy(), rows["friend"].to_numpy(), rows["is_src"].to_numpy()


def warn_of_direction(edges: int, mutual: int, rows: int, headings: Sequence[str]) -> list[str]:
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
        f"The edges look directed: {reason}. If each row means that src follows dst, give "
        "--directed with the edges. Without it the risk may be understated."
    ]
