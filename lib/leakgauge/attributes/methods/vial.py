"""The method `vial`: a random walk, as far as the AttriInfer paper outlines VIAL.

A walk from the target moves along friendships, items and disclosed values. Where it ends, users
vote for their own values. The walk is linear, so its transpose, started from the votes, scores all
targets at once. Items and values are *hubs* that join users, and a step is two products: from the
users into the hubs, and from both into the users.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import floor, log

import numpy as np
import pyarrow as pa

from leakgauge.attributes.labels.split import TrainingLabels, shares_of
from leakgauge.engines.engine import Engine
from leakgauge.graph import network as assembly
from leakgauge.graph.chunks import Chunking, Dense, Entries, Flags, Floats
from leakgauge.graph.network import Links
from leakgauge.graph.product import mean_over_entries, multiply

RESTART = 0.1  # the share of the walk that returns to its start at each step


def walk_steps(users: int) -> int:
    return max(1, floor(log(users)))


def _moves(
    users: int, items: int, friends: Entries, behaviors: Entries, has_value: Flags
) -> Entries:
    """A chunk's rows of the walk's matrix. Its columns are the users, the items and the values.

    A user's weight is split evenly among the kinds of link that they have, and within each kind.
    """
    rows, positions = np.nonzero(has_value)
    kinds = [friends, behaviors, Entries.of(friends.span, rows + friends.span.start, positions)]
    present = sum(kind.row_counts() > 0 for kind in kinds)
    columns = [
        kind.columns + first for kind, first in zip(kinds, [0, users, users + items], strict=True)
    ]
    weights = np.concatenate([1 / (present * kind.row_counts())[kind.rows] for kind in kinds])
    every_row = np.concatenate([kind.rows for kind in kinds])
    return Entries(friends.span, every_row, np.concatenate(columns)).weighted(weights)


def _restarted(product: Floats, own_votes: Floats) -> Floats:
    return np.float32(1 - RESTART) * product + np.float32(RESTART) * own_votes


def votes(engine: Engine, links: Links, training: TrainingLabels) -> Dense:
    """The votes for each value that each user's walk collects."""
    users, items, width = links.shape.users, links.shape.items, len(training.values)
    hubs = Chunking.of(items + width, links.shape.behaviors + training.users)

    def join_hubs(moves: Entries) -> Iterator[tuple[int, pa.Table]]:
        to_hubs = moves[moves.columns >= users]
        return assembly.route_to_chunks(
            hubs, pa.table({"id": to_hubs.columns - users, "friend": to_hubs.ids})
        )

    moves = engine.map(
        partial(_moves, users, items), links.friends, links.behaviors, training.has_value
    )
    members = assembly.gather_links(engine, hubs, engine.send(join_hubs, moves), assembly.FRIENDS)
    state = own_votes = engine.map(shares_of, training.has_value)
    for step in range(walk_steps(users)):
        engine.show_progress(f"step {step + 1} of {walk_steps(users)}")
        means = multiply(
            engine, members, [state], mean_over_entries, members, chunking=hubs, width=width
        )
        before, chunking = state, links.shape.chunking
        state = multiply(
            engine, moves, [before, means], _restarted, own_votes, chunking=chunking, width=width
        )
        engine.drop(means)
        if before is not own_votes:
            engine.drop(before)
    engine.drop(moves, members, own_votes)
    return state
