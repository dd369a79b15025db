"""A graph as an engine holds it."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from leakgauge.caveats import Caveat
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.graph.chunks import Chunking, Entries, Floats


@dataclass(frozen=True)
class GraphShape:
    """A graph's sizes, and what the attacks need to know of it before they start."""

    users: int
    linked_users: int  # those with a friend or a behavior
    edges: int
    items: int
    behaviors: int
    max_degree: int
    spectral_radius: float  # the largest eigenvalue of the adjacency matrix
    chunk_rows: int  # users in each chunk

    @property
    def average_degree(self) -> float:
        return 2 * self.edges / max(1, self.linked_users)

    @property
    def chunking(self) -> Chunking:
        return Chunking(self.users, self.chunk_rows)

    def describe(self) -> dict[str, Any]:
        return {**asdict(self), "average_degree": self.average_degree}


@dataclass(frozen=True)
class Links:
    """What an attacker sees of a graph, apart from the attributes."""

    shape: GraphShape
    friends: Pieces[Entries]  # users by users; each friendship is there in both directions
    behaviors: Pieces[Entries]  # users by items
    # Only of a directed graph, whose `friends` are the union of these two.
    follows: Pieces[Entries] | None = None  # the row's user follows the column's
    followers: Pieces[Entries] | None = None  # the row's user is followed by the column's


@dataclass(frozen=True)
class Graph:
    """A whole graph on an engine. `counts` tells what was read, merged and dropped on the way."""

    links: Links
    users: Pieces[pa.Table]  # by chunk: `user`, the names in the order of their ids
    items: Pieces[pa.Table]  # likewise, by chunks of items: `item`
    attributes: Pieces[pa.Table]  # by chunk: `id`, `attribute` and `value`, sorted
    counts: dict[str, int]
    caveats: tuple[Caveat, ...]
    # By chunk: the share of a user's edge rows in which they are `src`, or 0.5 if they have none.
    # None for a directed graph, for one without edges, and from a store that lacks these shares.
    first_shares: Pieces[Floats] | None = None
    decimal: str | None = None  # the decimal mark in the attributes' values, if that is known

    @property
    def warnings(self) -> tuple[str, ...]:
        """The text of each caveat."""
        return tuple(map(str, self.caveats))

    @property
    def doubts(self) -> tuple[str, ...]:
        return tuple(caveat.text for caveat in self.caveats if caveat.severity == "doubt")

    @property
    def direction_pieces(self) -> list[Pieces[Any]]:
        """Whichever pieces it has of `follows`, `followers` and `first_shares`."""
        possible = (self.links.follows, self.links.followers, self.first_shares)
        return [pieces for pieces in possible if pieces is not None]


def measure_links(
    engine: Engine, friends: Pieces[Entries], behaviors: Pieces[Entries]
) -> dict[str, int]:
    """Those fields of a `GraphShape` that can be counted from the links."""

    def measure(friends: Entries, behaviors: Entries) -> list[int]:
        degrees = friends.row_counts()
        linked = np.count_nonzero(degrees + behaviors.row_counts())
        return [len(friends), len(behaviors), int(linked), int(degrees.max())]

    ends, rated, linked, degrees = zip(*engine.ask(measure, friends, behaviors), strict=True)
    return {
        "edges": sum(ends) // 2,
        "behaviors": sum(rated),
        "linked_users": sum(linked),
        "max_degree": max(degrees),
    }


def describe_engine(name: str, engine: Engine, shape: GraphShape) -> dict[str, Any]:
    """For a summary. `slices` is always 1, since a task computes all of an attribute's values."""
    chunks = len(shape.chunking.chunks.keys)
    return {"name": name, "chunks": chunks, "blocks": engine.blocks(chunks), "slices": 1}
