"""From signals to each method's best guesses, and from those to the predictions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.attributes.methods import METHODS, top_places
from leakgauge.attributes.signals import Attacker
from leakgauge.attributes.split import Roles
from leakgauge.engines.engine import Pieces
from leakgauge.graph.chunks import Flags, Floats
from leakgauge.graph.propagation import BOUND

SCHEMA = pa.schema(
    {
        **dict.fromkeys(["method", "user", "value"], pa.string()),
        "score": pa.float64(),
        "rank": pa.int32(),
        **dict.fromkeys(["is_target", "has_evidence", "saturated"], pa.bool_()),
    }
)


@dataclass(frozen=True, eq=False)
class Guesses:
    """One method's, for a chunk's predicted users and then for its strangers."""

    places: NDArray[np.int16]  # users by ranks
    scores: NDArray[np.float64]
    has_evidence: Flags
    saturated: Flags


def rank_values(
    attacker: Attacker, signals: Mapping[str, Any], roles: Pieces[Roles]
) -> Pieces[dict[str, Guesses]]:
    methods, shares = attacker.settings.method_names, np.array(attacker.training.shares)
    k, clipped = min(attacker.settings.top_k, len(shares)), attacker.rule.clipped
    names = sorted({signal for name in methods for signal in METHODS[name].signals})

    def rank(roles: Roles, *matrices: Floats) -> dict[str, Guesses]:
        nothing = np.zeros((len(roles.strangers), len(shares)), np.float32)
        wanted = (np.vstack([matrix[roles.is_predicted], nothing]) for matrix in matrices)
        rows: dict[str, Any] = dict(zip(names, wanted, strict=True))
        count = int(roles.is_predicted.sum()) + len(nothing)
        rows["shares"] = np.broadcast_to(shares, (count, len(shares)))
        return {name: _guess(name, rows, k, clipped) for name in methods}

    return attacker.engine.map(rank, roles, *(signals[name].scores for name in names))


def _guess(name: str, rows: Mapping[str, Any], k: int, clipped: bool) -> Guesses:
    method = METHODS[name]
    residuals = method.residual(rows)
    places = top_places(residuals, k)
    scores = method.score(np.take_along_axis(residuals, places, axis=1).astype(float))
    informed, saturated = np.zeros((2, len(places)), bool)
    for signal in method.signals:
        informed |= rows[signal].any(axis=1)
    if clipped and method.can_saturate:
        saturated = np.abs(residuals).min(axis=1) >= BOUND
    return Guesses(places.astype(np.int16), np.asarray(scores, float), informed, saturated)


def prediction_rows(
    values: list[str], guesses: Mapping[str, Guesses], roles: Roles, users: pa.Table
) -> Iterator[pa.Table]:
    """A chunk's guesses, with the users' own ids and values."""
    names = pa.concat_tables([users.filter(roles.is_predicted), roles.strangers])["user"]
    is_target = np.append(roles.is_target[roles.is_predicted], np.ones(len(roles.strangers), bool))
    for method, own in guesses.items():
        rows, ranks = (grid.ravel() for grid in np.indices(own.places.shape))
        columns = [
            pa.repeat(method, len(rows)),
            names.take(rows),
            pa.array(values).take(own.places.ravel()),
            own.scores.ravel(),
            ranks + 1,
            is_target[rows],
            own.has_evidence[rows],
            own.saturated[rows],
        ]
        yield pa.table(columns, schema=SCHEMA)
