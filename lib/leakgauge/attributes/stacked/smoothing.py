"""Spreading a state far over a small graph, by label spreading (Zhou and others, NIPS 2003)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from leakgauge.engines.engine import Engine, numbers
from leakgauge.graph.chunks import Dense, Entries, Floats, chunk_starts
from leakgauge.graph.network import Links

STEPS = 10
STRENGTH = 0.85  # the share of a user's next state that comes from their friends
MAX_CELLS = 100_000_000  # edges times the state's columns; the steps run in one task


def fits_one_task(links: Links, width: int) -> bool:
    return 0 < links.shape.edges * width <= MAX_CELLS


def smooth(engine: Engine, links: Links, state: Dense) -> Dense:
    """A weighted mean of the state over users near and far.

    Users with many friends count for less than in a plain mean. A column of ones is spread too, and
    dividing by it makes the result a mean again.
    """
    users = links.shape.users

    def run_steps(
        _: int, friends: list[Entries], chunks: list[Floats]
    ) -> Iterator[tuple[int, Floats]]:
        from scipy import sparse

        matrix = sparse.vstack([entries.matrix(users) for entries in friends], "csr")
        scale = sparse.diags_array(np.maximum(matrix.sum(axis=1), 1) ** np.float32(-0.5))
        matrix = scale @ matrix @ scale
        start = spread = np.column_stack([np.vstack(chunks), np.ones(users, np.float32)])
        for _ in range(STEPS):
            from_friends = matrix @ spread
            spread = np.float32(STRENGTH) * from_friends + np.float32(1 - STRENGTH) * start
        means = from_friends[:, :-1] / np.maximum(from_friends[:, -1:], np.float32(1e-20))
        return enumerate(np.split(means, chunk_starts(chunks)[1:-1]))

    mail: Any = engine.send(run_steps, numbers(1), links.friends.whole(), state.whole())
    smoothed: Dense = replace(mail, passed_as="piece")  # each chunk gets one piece of mail
    return smoothed
