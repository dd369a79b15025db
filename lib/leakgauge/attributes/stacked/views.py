"""The stacked attack on Spark: each view's signals by the shared product, and then the scores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.attributes.split import Training
from leakgauge.attributes.stacked import FOLDS, HOPS
from leakgauge.attributes.stacked.combiner import Combiner, Evidence
from leakgauge.attributes.stacked.content import first_state, with_intercept
from leakgauge.attributes.stacked.descent import log_softmax
from leakgauge.attributes.stacked.fitting import Judges, learn_combiner, learn_content
from leakgauge.attributes.stacked.profiles import (
    Profiles,
    build_profiles,
    most_examples,
    most_features,
)
from leakgauge.graph import dense
from leakgauge.graph.dense import Dense, Floats
from leakgauge.graph.grid import Grid, saved_grid
from leakgauge.graph.product import Piece, Sums, multiply, no_sums
from leakgauge.graph.store import GraphStore, adjacency_tiles
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace

SHARED_PASS_CELLS = 50_000_000  # up to which all views go through one product, side by side


@dataclass(frozen=True)
class Stacking:
    """What cross-validation chose."""

    c: float
    self_trained: bool
    crosses_values: bool
    features: int
    capped: bool  # some features or training users were left out of the content model
    converged: bool


@dataclass(frozen=True, eq=False)
class Scorer:
    combiner: Combiner
    blank: Floats  # the content model's chances for a user without features
    shares: Floats

    def __call__(self, users: pa.StructArray, parts: dict[str, Floats]) -> Floats:
        return self.residuals(users.field("degree").to_numpy(), last_view(parts, len(self.shares)))

    def residuals(self, degrees: NDArray[Any], states: Sequence[Floats]) -> Floats:
        """Probabilities less the shares; zero for a user whom no state sets apart from a blank."""
        is_informed = np.zeros(len(degrees), bool)
        for hop, state in enumerate(states):
            labels, chances = np.hsplit(state, 2)
            is_own = (np.abs(chances - self.blank) > 1e-5).any(axis=1) & (
                (degrees > 0) | (hop == 0)
            )
            is_informed |= is_own | labels.any(axis=1)
        residuals = self.combiner.probabilities(Evidence.of(degrees, states)) - self.shares
        return np.asarray(residuals * is_informed[:, None], np.float32)


@dataclass(frozen=True, eq=False)
class Stack:
    profiles: Profiles
    weights: Floats  # of the content model, averaged over the folds
    scorer: Scorer
    states: dict[str, Dense]  # by hop; their last columns are the view that hides no label
    figures: Stacking


def last_view(parts: dict[str, Floats], values: int) -> list[Floats]:
    return [part[:, -2 * values :] for part in parts.values()]


def stack(
    store: GraphStore, training: Training, grid: Grid, seed: int, workspace: Workspace
) -> tuple[Dense, Stack]:
    """Each user's probabilities less the values' shares, and what they were made from."""
    shape, values = store.shape, grid.width
    stored = build_profiles(store, training, grid, seed, workspace)
    content, judges = learn_content(stored, workspace), Judges.of(stored)
    weights = [*content.weights, content.weights.mean(axis=0)]

    together = FOLDS + 1 if shape.users * 2 * values * (FOLDS + 1) <= SHARED_PASS_CELLS else 1
    wide = saved_grid(
        "views", shape.users, together * 2 * values, 2 * shape.edges, shape.chunk_rows, workspace
    )
    folder, judged = workspace / "views", []
    states = [Dense(folder / f"hop-{hop}", wide) for hop in range(HOPS + 1)]
    tiles = adjacency_tiles(store, wide, workspace)
    divisors = Dense(folder / "divisors", replace(wide, width=wide.slices))

    def spread(views: range, rows: Location) -> None:
        if not views.start:
            _save_divisors(stored, divisors)
        _save_first_state(stored, views, [weights[view] for view in views], states[0])
        for hop in range(HOPS):
            workspace.progress.advance(f"hop {hop + 1} of {HOPS}")
            multiply(tiles, states[hop], _mean_over_friends, states[hop + 1].location, divisors)
        if views.start < FOLDS:
            judges.save_rows(states, views.start * 2 * values, rows)

    for first in range(0, FOLDS + 1, together):
        name = f"spread view {first + 1}" if together == 1 else "spread views"
        workspace.stage(
            name, partial(spread, range(first, first + together), folder / f"judged-{first}")
        )
        judged += [folder / f"judged-{first}"] * (first < FOLDS)

    holders = np.array(training.holders) + 0.5
    combiner = learn_combiner(
        judges, judged, (holders / holders.sum()).astype(np.float32), workspace
    )
    by_hop = {f"hop{hop}": state.ending(2 * values) for hop, state in enumerate(states)}
    blank = np.exp(log_softmax(weights[-1][-1:]))
    scorer = Scorer(combiner, blank, np.array(training.shares, np.float32))
    users, scores = store.table("vertices").select("id", "degree"), Dense(folder / "scores", grid)
    workspace.stage("score stacked", lambda: dense.combine(users, by_hop, scorer, scores))
    figures = Stacking(
        c=content.c,
        self_trained=content.self_trained,
        crosses_values=combiner.crossed > 0,
        features=stored.shape.features,
        capped=stored.shape.features == most_features(values)
        or training.users > most_examples(values),
        converged=content.converged and combiner.converged,
    )
    return scores, Stack(stored, weights[-1], scorer, by_hop, figures)


def _mean_over_friends(piece: Piece) -> tuple[Floats, Sums]:
    return no_sums(np.divide(piece.product, piece.side, out=piece.product))


def _save_divisors(stored: Profiles, divisors: Dense) -> None:
    shape, width = stored.shape, divisors.grid.width

    def make(row: dict[str, pa.Scalar]) -> Floats:
        return np.maximum(shape.unpack(row).degrees, 1)[:, None].repeat(width, axis=1)

    dense.from_table(stored.frame(), make, divisors.grid, divisors.location)


def _save_first_state(
    stored: Profiles, views: range, weights: Sequence[Floats], state: Dense
) -> None:
    shape, sent = stored.shape, state.location.spark.sparkContext.broadcast(weights)

    def make(row: dict[str, pa.Scalar]) -> Floats:
        users = shape.unpack(row)
        features, shares, folds = with_intercept(users.features), users.shares, users.folds[:, None]
        return np.hstack(
            [
                first_state(features @ own, shares * (folds != view))
                for view, own in zip(views, sent.value, strict=True)
            ]
        )

    try:
        dense.from_table(stored.frame(), make, state.grid, state.location)
    finally:
        sent.destroy()
