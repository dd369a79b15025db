"""Whose labels are hidden: the named targets, a held-out share, or each fold in its turn."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.engines.engine import Batch, Engine, Pieces, SavedTable
from leakgauge.engines.numbering import range_of
from leakgauge.engines.tables import scatter
from leakgauge.graph.chunks import Entries, Flags, Ids
from leakgauge.graph.network import Graph
from leakgauge.runs.hashing import seeded_draws

if TYPE_CHECKING:
    from leakgauge.attributes.settings import InferSettings


@dataclass(frozen=True, eq=False)
class Roles:
    """What the audit does with each user of a chunk."""

    span: range
    discloses: Flags  # they have some value of the attribute
    is_target: Flags  # any labels that they have are hidden from the attack
    is_predicted: Flags  # the attack makes guesses for them
    unknown_targets: pa.Table  # the `user` of targets who are in no table of the graph

    def rows_of(self, table: pa.Table) -> Ids:
        """The position in the chunk of each row's `id`."""
        return np.asarray(table["id"].to_numpy() - self.span.start)


def assign_roles(
    engine: Engine,
    graph: Graph,
    disclosed: Pieces[pa.Table],
    targets: SavedTable | None,
    settings: InferSettings,
) -> list[Pieces[Roles]]:
    """The users' roles in each of the --folds, or without folds a list of one."""
    inputs = graph.users, graph.links.behaviors, disclosed
    if targets is not None:
        return [engine.map(_match_targets, *inputs, _send_targets(engine, graph, targets))]
    folds = range(settings.folds or 1)
    return [engine.map(partial(_hold_out, settings, fold), *inputs) for fold in folds]


def _hold_out(
    settings: InferSettings, fold: int, users: pa.Table, behaviors: Entries, disclosed: pa.Table
) -> Roles:
    """Choose the targets by a seeded draw. Undisclosed users are predicted for in fold 0 only."""
    discloses = np.isin(behaviors.span, disclosed["id"].to_numpy())
    is_target = discloses & (behaviors.row_counts() >= settings.min_behaviors)
    share = 1 / settings.folds if settings.folds else settings.holdout
    draws = seeded_draws(settings.seed, users["user"].filter(is_target))
    is_target[is_target] = (fold * share <= draws) & (draws < (fold + 1) * share)
    is_predicted = is_target | (~discloses & (fold == 0))
    return Roles(behaviors.span, discloses, is_target, is_predicted, users.slice(0, 0))


def _send_targets(engine: Engine, graph: Graph, targets: SavedTable) -> Pieces[list[pa.Table]]:
    """Mail each target's name to the one chunk that could hold it.

    Chunks are ranges of the sorted names, so each chunk's first name is enough to tell which.
    """
    firsts = pa.concat_tables(first for _, first in graph.users.answers)["user"][1:]

    def send(batch: Batch) -> Iterator[tuple[int, pa.Table]]:
        return scatter(range_of(firsts, batch.table["user"]), batch.table)

    return engine.send(send, [targets])


def _match_targets(
    users: pa.Table, behaviors: Entries, disclosed: pa.Table, named: list[pa.Table]
) -> Roles:
    names = pa.concat_tables([users.slice(0, 0), *named])["user"].unique().sort()
    is_target = pc.is_in(users["user"], names).to_numpy()
    unknown_targets = names.filter(pc.invert(pc.is_in(names, users["user"].combine_chunks())))
    discloses = np.isin(behaviors.span, disclosed["id"].to_numpy())
    return Roles(
        behaviors.span, discloses, is_target, is_target, pa.table({"user": unknown_targets})
    )
