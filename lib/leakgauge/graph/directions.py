"""What the order of an edge's two ends tells: who follows whom, or who is listed first."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from leakgauge.engines.engine import Answered, Engine, Pieces
from leakgauge.graph import assembly
from leakgauge.graph.chunks import Cut, Dense, Entries, Flags, Floats, Ids

# An undirected list has each pair once, but for chance repeats, or has all of them twice.
LEAST_MUTUAL_SHARE, MOST_MUTUAL_SHARE = 0.1, 0.95
LEAST_MUTUAL_PAIRS = 20


def gather_follows(
    engine: Engine, cut: Cut, mail: assembly.Mail
) -> tuple[Pieces[Entries], Pieces[Entries]]:
    """Whom each user follows, and by whom they are followed. The answers are the entries."""

    def gather(as_src: bool, chunk: int, parts: list[pa.Table]) -> Answered[Entries]:
        ids, others, is_src = _ends(parts)
        own = is_src == as_src
        entries = Entries.of(cut.span(chunk), ids[own], others[own])
        return Answered(entries, len(entries))

    follows, followers = (engine.map(partial(gather, at), cut.chunks, mail) for at in (True, False))
    return follows, followers


def gather_first_shares(
    engine: Engine, cut: Cut, mail: assembly.Mail, edges: int, rows: int
) -> tuple[Dense, int]:
    """Each user's share of rows as `src`, and the pairs that are listed in both directions.

    Counting those takes a sort, so they are given as 0 where too few rows repeat to matter.
    """
    counts_mutual = rows - edges >= LEAST_MUTUAL_SHARE * edges

    def gather(chunk: int, parts: list[pa.Table]) -> Answered[Floats]:
        span, (ids, others, is_src) = cut.span(chunk), _ends(parts)
        places = 2 * (ids - span.start) + is_src
        second, first = np.bincount(places, minlength=2 * len(span)).reshape(-1, 2).T
        shares = np.divide(first, first + second, np.full(len(span), 0.5), where=first + second > 0)
        ordered = len(Entries.of(span, ids[is_src], others[is_src])) if counts_mutual else 0
        return Answered(shares.astype(np.float32), ordered)

    shares = engine.map(gather, cut.chunks, mail)
    return shares, sum(shares.answers) - edges if counts_mutual else 0


def _ends(parts: list[pa.Table]) -> tuple[Ids, Ids, Flags]:
    rows = assembly.joined(assembly.ENDS, parts)
    return rows["id"].to_numpy(), rows["friend"].to_numpy(), rows["is_src"].to_numpy()


def warn_of_direction(edges: int, mutual: int, rows: int, headings: Sequence[str]) -> list[str]:
    """A warning, if edges that were given as undirected look directed."""
    # Rows that are drawn at random repeat in the same direction as often as in the other one.
    repeated = rows - edges - mutual
    is_chance = mutual / 2 <= repeated <= 3 * mutual
    if mutual > MOST_MUTUAL_SHARE * edges:
        return []
    if mutual >= max(LEAST_MUTUAL_SHARE * edges, LEAST_MUTUAL_PAIRS) and not is_chance:
        sign = (
            f"{mutual:,} of the {edges:,} pairs are listed in both directions and the rest in one"
        )
    elif any("follow" in heading.casefold() for heading in headings):
        sign = "their headings speak of following"
    else:
        return []
    return [
        f"The edges look directed: {sign}. If src follows dst, give --directed with the edges; "
        "without it the risk may be understated."
    ]
