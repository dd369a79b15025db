"""A state spread far over a small graph, as label spreading does (Zhou and others, NIPS 2003)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from leakgauge.engines.engine import Engine, numbers
from leakgauge.graph.chunks import Dense, Entries, Floats, starts_of
from leakgauge.graph.network import Links

STEPS = 10
STRENGTH = 0.85
MOST_CELLS = 100_000_000  # edges times the state's columns; the steps run in one task


def fits_one_task(links: Links, width: int) -> bool:
    return 0 < links.shape.edges * width <= MOST_CELLS


def smooth(engine: Engine, links: Links, state: Dense) -> Dense:
    """Hubs count for less than in a mean. The result is scaled to be a mean again."""
    users = links.shape.users

    def spread(
        _: int, friends: list[Entries], chunks: list[Floats]
    ) -> Iterator[tuple[int, Floats]]:
        from scipy import sparse

        matrix = sparse.vstack([own.matrix(users) for own in friends], "csr")
        scale = sparse.diags_array(np.maximum(matrix.sum(axis=1), 1) ** np.float32(-0.5))
        matrix = scale @ matrix @ scale
        start = spread = np.column_stack([np.vstack(chunks), np.ones(users, np.float32)])
        for _ in range(STEPS):
            heard = matrix @ spread
            spread = np.float32(STRENGTH) * heard + np.float32(1 - STRENGTH) * start
        means = heard[:, :-1] / np.maximum(heard[:, -1:], np.float32(1e-20))
        return enumerate(np.split(means, starts_of(chunks)[1:-1]))

    mail: Any = engine.send(spread, numbers(1), links.friends.whole(), state.whole())
    smoothed: Dense = replace(mail, view="piece")  # each chunk gets one piece of mail
    return smoothed
