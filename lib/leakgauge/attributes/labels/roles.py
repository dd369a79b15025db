"""Whose labels are hidden: the named targets, a held-out share, or each fold in its turn."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.engines.engine import Batch, Engine, Pieces, Rows
from leakgauge.engines.tables import scatter
from leakgauge.graph.chunks import Entries, Flags, Ids
from leakgauge.graph.network import Graph
from leakgauge.graph.numbering import range_of
from leakgauge.runs.hashing import chances

if TYPE_CHECKING:
    from leakgauge.attributes.settings import InferSettings


@dataclass(frozen=True, eq=False)
class Roles:
    """What the audit does with each user of a chunk."""

    span: range
    discloses: Flags
    is_target: Flags
    is_predicted: Flags
    strangers: pa.Table  # the `user` of targets that the graph lacks

    def rows_of(self, table: pa.Table) -> Ids:
        """The place in the chunk of each row's `id`."""
        return np.asarray(table["id"].to_numpy() - self.span.start)


def cast_roles(
    engine: Engine,
    graph: Graph,
    disclosed: Pieces[pa.Table],
    targets: Rows | None,
    settings: InferSettings,
) -> list[Pieces[Roles]]:
    """For each of the --folds, or just once."""
    inputs = graph.users, graph.links.behaviors, disclosed
    if targets is not None:
        return [engine.map(_match_targets, *inputs, _send_targets(engine, graph, targets))]
    folds = range(settings.folds or 1)
    return [engine.map(partial(_hold_out, settings, fold), *inputs) for fold in folds]


def _hold_out(
    settings: InferSettings, fold: int, users: pa.Table, behaviors: Entries, disclosed: pa.Table
) -> Roles:
    """The undisclosed users are predicted for in the first fold."""
    discloses = np.isin(behaviors.span, disclosed["id"].to_numpy())
    is_target = discloses & (behaviors.counts() >= settings.min_behaviors)
    share = 1 / settings.folds if settings.folds else settings.holdout
    draws = chances(settings.seed, users["user"].filter(is_target))
    is_target[is_target] = (fold * share <= draws) & (draws < (fold + 1) * share)
    is_predicted = is_target | (~discloses & (fold == 0))
    return Roles(behaviors.span, discloses, is_target, is_predicted, users.slice(0, 0))


def _send_targets(engine: Engine, graph: Graph, targets: Rows) -> Pieces[list[pa.Table]]:
    """Chunks are ranges of the sorted names, so a name tells the one chunk that could hold it."""
    firsts = pa.concat_tables(first for _, first in graph.users.answers)["user"][1:]

    def send(batch: Batch) -> Iterator[tuple[int, pa.Table]]:
        return scatter(range_of(firsts, batch.table["user"]), batch.table)

    return engine.send(send, [targets])


def _match_targets(
    users: pa.Table, behaviors: Entries, disclosed: pa.Table, named: list[pa.Table]
) -> Roles:
    names = pa.concat_tables([users.slice(0, 0), *named])["user"].unique().sort()
    is_target = pc.is_in(users["user"], names).to_numpy()
    strangers = names.filter(pc.invert(pc.is_in(names, users["user"].combine_chunks())))
    discloses = np.isin(behaviors.span, disclosed["id"].to_numpy())
    return Roles(behaviors.span, discloses, is_target, is_target, pa.table({"user": strangers}))
