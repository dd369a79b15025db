"""VIAL, as far as the AttriInfer paper outlines it, for all targets at once.

A walk from the target moves along friendships, items and disclosed values, and where it ends, users
vote for their own values. The walk is linear, so its transpose, started from the votes, scores
everyone. Items and values are hubs, and a step is two products: into the hubs, and into the users.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import floor, log

import numpy as np
import pyarrow as pa

from leakgauge.attributes.labels.split import Training, shares_of
from leakgauge.engines.engine import Engine
from leakgauge.graph import assembly
from leakgauge.graph.chunks import Cut, Dense, Entries, Flags, Floats
from leakgauge.graph.network import Links
from leakgauge.graph.product import mean_over_entries, multiply

RESTART = 0.1


def walk_steps(users: int) -> int:
    return max(1, floor(log(users)))


def _moves(users: int, items: int, friends: Entries, behaviors: Entries, held: Flags) -> Entries:
    """A user's mean over each kind of link, and then over the kinds that they have.

    The columns are the users, then the items, and then the values.
    """
    rows, places = np.nonzero(held)
    kinds = [friends, behaviors, Entries.of(friends.span, rows + friends.span.start, places)]
    present = sum(kind.counts() > 0 for kind in kinds)
    columns = [k.columns + first for k, first in zip(kinds, [0, users, users + items], strict=True)]
    weights = np.concatenate([1 / (present * kind.counts())[kind.rows] for kind in kinds])
    every_row = np.concatenate([kind.rows for kind in kinds])
    return Entries(friends.span, every_row, np.concatenate(columns)).weighted(weights)


def _restarted(product: Floats, cast: Floats) -> Floats:
    return np.float32(1 - RESTART) * product + np.float32(RESTART) * cast


def votes(engine: Engine, links: Links, training: Training) -> Dense:
    """The votes for each value that each user's walk collects."""
    users, items, width = links.shape.users, links.shape.items, len(training.values)
    hubs = Cut.of(items + width, links.shape.behaviors + training.users)

    def join_hubs(moves: Entries) -> Iterator[tuple[int, pa.Table]]:
        own = moves[moves.columns >= users]
        return assembly.address(hubs, pa.table({"id": own.columns - users, "friend": own.ids}))

    moves = engine.map(partial(_moves, users, items), links.friends, links.behaviors, training.held)
    members = assembly.gather_links(engine, hubs, engine.send(join_hubs, moves), assembly.FRIENDS)
    state = cast = engine.map(shares_of, training.held)
    for step in range(walk_steps(users)):
        engine.tell(f"step {step + 1} of {walk_steps(users)}")
        means = multiply(
            engine, members, [state], mean_over_entries, members, cut=hubs, width=width
        )
        before, cut = state, links.shape.cut
        state = multiply(engine, moves, [before, means], _restarted, cast, cut=cut, width=width)
        engine.drop(means)
        if before is not cast:
            engine.drop(before)
    engine.drop(moves, members, cast)
    return state
