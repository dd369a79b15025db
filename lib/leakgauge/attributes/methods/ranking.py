"""From signals to each method's best guesses, and from those to the predictions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.attributes.labels.numbers import Numbers, Scale
from leakgauge.attributes.labels.roles import Roles
from leakgauge.attributes.methods.catalog import METHODS, top_positions
from leakgauge.attributes.methods.signals import GraphAttacker
from leakgauge.engines.engine import Pieces
from leakgauge.graph.chunks import Flags, Floats
from leakgauge.graph.propagation import RESIDUAL_BOUND

SCHEMA = pa.schema(
    {
        **dict.fromkeys(["method", "user", "value"], pa.string()),
        "score": pa.float64(),
        "rank": pa.int32(),
        **dict.fromkeys(["is_target", "has_evidence", "saturated"], pa.bool_()),
    }
)


@dataclass(frozen=True, eq=False)
class MethodGuesses:
    """One method's guesses for a chunk: first its predicted users, then its unknown targets."""

    positions: NDArray[np.int16]  # users by ranks: the position of the value that is guessed
    scores: NDArray[np.float64]  # users by ranks
    has_evidence: Flags  # whether any signal told the method anything of the user
    saturated: Flags  # whether all of the user's scores were clipped
    numbers: Numbers  # each user's estimate, if the values are a number's bands; otherwise empty


def rank_values(
    attacker: GraphAttacker, signals: Mapping[str, Any], roles: Pieces[Roles]
) -> Pieces[dict[str, MethodGuesses]]:
    """For each chunk, each chosen method's --top-k guesses."""
    methods, shares = attacker.settings.method_names, np.array(attacker.training.shares)
    k, clipped = min(attacker.settings.top_k, len(shares)), attacker.rule.clipped
    needed = sorted({signal for name in methods for signal in METHODS[name].signals})
    matrices, scale = {name: signals[name].scores for name in needed}, attacker.training.scale
    if scale and "stacked" in methods:
        matrices["ranks"] = signals["stacked"].ranks
    names = list(matrices)

    def rank(roles: Roles, *pieces: Floats) -> dict[str, MethodGuesses]:
        # Nothing is known of unknown targets, so their rows are zeros.
        padding = (0, len(roles.unknown_targets)), (0, 0)
        wanted = (np.pad(piece[roles.is_predicted], padding) for piece in pieces)
        rows: dict[str, Any] = dict(zip(names, wanted, strict=True))
        count = int(roles.is_predicted.sum()) + len(roles.unknown_targets)
        rows["shares"] = np.broadcast_to(shares, (count, len(shares)))
        return {name: _guess(name, rows, k, clipped, scale) for name in methods}

    return attacker.engine.map(rank, roles, *matrices.values())


def _guess(
    name: str, rows: Mapping[str, Any], k: int, clipped: bool, scale: Scale | None
) -> MethodGuesses:
    method = METHODS[name]
    raw = method.raw_scores(rows)
    positions = top_positions(raw, k)
    scores = method.reported(np.take_along_axis(raw, positions, axis=1).astype(float))
    informed, saturated = np.zeros((2, len(positions)), bool)
    for signal in method.signals:
        informed |= rows[signal].any(axis=1)
    if clipped and method.can_saturate:
        saturated = np.abs(raw).min(axis=1) >= RESIDUAL_BOUND
    numbers = np.zeros(0)
    if scale:  # without evidence, the estimate is the median
        ranks = rows["ranks"][:, 0] + 0.5 if name == "stacked" else scale.middles[positions[:, 0]]
        numbers = scale.numbers(np.where(informed, ranks, 0.5))
    return MethodGuesses(
        positions.astype(np.int16), np.asarray(scores, float), informed, saturated, numbers
    )


def predicted_users(roles: Roles, users: pa.Table) -> tuple[pa.ChunkedArray, Flags]:
    """The names of the users in the order of `MethodGuesses`, and whether each is a target."""
    names = pa.concat_tables([users.filter(roles.is_predicted), roles.unknown_targets])["user"]
    return names, np.append(
        roles.is_target[roles.is_predicted], np.ones(len(roles.unknown_targets), bool)
    )


def prediction_rows(
    values: list[str], guesses: Mapping[str, MethodGuesses], roles: Roles, users: pa.Table
) -> Iterator[pa.Table]:
    """A chunk's rows of `predictions`, which have the users' and values' names."""
    names, is_target = predicted_users(roles, users)
    for method, guessed in guesses.items():
        rows, ranks = (grid.ravel() for grid in np.indices(guessed.positions.shape))
        columns = [
            pa.repeat(method, len(rows)),
            names.take(rows),
            pa.array(values).take(guessed.positions.ravel()),
            guessed.scores.ravel(),
            ranks + 1,
            is_target[rows],
            guessed.has_evidence[rows],
            guessed.saturated[rows],
        ]
        yield pa.table(columns, schema=SCHEMA)
