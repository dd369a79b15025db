"""The randomness of remedies, which follows from a secret key and from names.

Each user and item has a *mark*: a keyed hash of its name. Every choice of a remedy is a hash of
marks. So a row gets the same treatment in each version of a graph, however the ids have shifted,
and nobody can replay a choice without the key.
"""

from __future__ import annotations

import base64
import hashlib
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.engines.engine import Engine, Pieces
from leakgauge.engines.hashing import hash_of
from leakgauge.graph.chunks import rows_at
from leakgauge.graph.network import Graph

Hashes = NDArray[np.uint64]


def keyed_hashes(key: str, use: str, names: pa.Table) -> Hashes:
    """SipHash of each name, under a key for this use alone. Unlike `hash_of`, it hides its key."""
    from pandas.util import hash_array

    digest = hashlib.sha256(repr((key, use)).encode()).digest()
    own_key = base64.b85encode(digest).decode()[:16]  # pandas takes 16 characters
    return np.asarray(hash_array(names.column(0).to_numpy(), hash_key=own_key, categorize=False))


@dataclass(frozen=True)
class Marks:
    users: Pieces[Hashes]
    items: Pieces[Hashes]

    @classmethod
    def of(cls, engine: Engine, graph: Graph, key: str) -> Marks:
        users = engine.map(partial(keyed_hashes, key, "users"), graph.users)
        return cls(users, engine.map(partial(keyed_hashes, key, "items"), graph.items))

    def of_ends(self, table: str) -> list[Pieces[list[Hashes]]]:
        """The inputs that `link_marks` takes after the rows."""
        return [self.users.whole(), (self.users if table == "edges" else self.items).whole()]


def link_marks(rows: pa.Table, users: list[Hashes], others: list[Hashes]) -> Hashes:
    """A mark for each row of edges or behaviors. An edge has the same one from either end."""
    own, other = rows_at(users, rows["id"].to_numpy()), rows_at(others, rows["other"].to_numpy())
    return hash_of(np.minimum(own, other), np.maximum(own, other))
