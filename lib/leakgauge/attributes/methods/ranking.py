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
from leakgauge.attributes.methods.catalog import METHODS, top_places
from leakgauge.attributes.methods.signals import Attacker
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
    numbers: Numbers  # the estimates, if the values are a number's bands; otherwise empty


def rank_values(
    attacker: Attacker, signals: Mapping[str, Any], roles: Pieces[Roles]
) -> Pieces[dict[str, Guesses]]:
    methods, shares = attacker.settings.method_names, np.array(attacker.training.shares)
    k, clipped = min(attacker.settings.top_k, len(shares)), attacker.rule.clipped
    needed = sorted({signal for name in methods for signal in METHODS[name].signals})
    matrices, scale = {name: signals[name].scores for name in needed}, attacker.training.scale
    if scale and "stacked" in methods:
        matrices["ranks"] = signals["stacked"].ranks
    names = list(matrices)

    def rank(roles: Roles, *pieces: Floats) -> dict[str, Guesses]:
        strangers = (0, len(roles.strangers)), (0, 0)
        wanted = (np.pad(piece[roles.is_predicted], strangers) for piece in pieces)
        rows: dict[str, Any] = dict(zip(names, wanted, strict=True))
        count = int(roles.is_predicted.sum()) + len(roles.strangers)
        rows["shares"] = np.broadcast_to(shares, (count, len(shares)))
        return {name: _guess(name, rows, k, clipped, scale) for name in methods}

    return attacker.engine.map(rank, roles, *matrices.values())


def _guess(
    name: str, rows: Mapping[str, Any], k: int, clipped: bool, scale: Scale | None
) -> Guesses:
    method = METHODS[name]
    residuals = method.residual(rows)
    places = top_places(residuals, k)
    scores = method.score(np.take_along_axis(residuals, places, axis=1).astype(float))
    informed, saturated = np.zeros((2, len(places)), bool)
    for signal in method.signals:
        informed |= rows[signal].any(axis=1)
    if clipped and method.can_saturate:
        saturated = np.abs(residuals).min(axis=1) >= BOUND
    numbers = np.zeros(0)
    if scale:  # without evidence, the estimate is the median
        ranks = rows["ranks"][:, 0] + 0.5 if name == "stacked" else scale.middles[places[:, 0]]
        numbers = scale.numbers(np.where(informed, ranks, 0.5))
    return Guesses(places.astype(np.int16), np.asarray(scores, float), informed, saturated, numbers)


def predicted_users(roles: Roles, users: pa.Table) -> tuple[pa.ChunkedArray, Flags]:
    """Their own ids in the order of `Guesses`, and whether each is a target."""
    names = pa.concat_tables([users.filter(roles.is_predicted), roles.strangers])["user"]
    return names, np.append(
        roles.is_target[roles.is_predicted], np.ones(len(roles.strangers), bool)
    )


def prediction_rows(
    values: list[str], guesses: Mapping[str, Guesses], roles: Roles, users: pa.Table
) -> Iterator[pa.Table]:
    """A chunk's guesses, with the users' own ids and values."""
    names, is_target = predicted_users(roles, users)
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
