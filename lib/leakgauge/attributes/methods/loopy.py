"""The method `basic`: the paper's loopy belief propagation (Equations 2 to 4), in log-odds.

Sums of log-odds neither overflow nor vanish at a hub, as the paper's products would. Each end of
a friendship works out both of its messages, so that only beliefs pass between chunks.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces
from leakgauge.graph.chunks import Dense, Entries, Floats, row_batches, take_rows
from leakgauge.graph.propagation import PropagationTrace, StoppingRule, change_and_norm, propagate

_MAX_CERTAINTY = 1 - 1e-7  # so that log-odds stay finite


def log_odds(residuals: Floats) -> Floats:
    return np.asarray(
        2 * np.arctanh(np.clip(2 * residuals.astype(float), -_MAX_CERTAINTY, _MAX_CERTAINTY)),
        np.float32,
    )


def _residuals(beliefs: Floats) -> Floats:
    return np.asarray(np.tanh(beliefs / 2) / 2)


def equation_3(homophily: float, belief: Floats, received: Floats) -> Floats:
    """What a user tells a friend: their belief, less what that friend told them."""
    return log_odds(np.asarray(homophily * np.tanh((belief - received) / 2)))


def equation_4(
    messages: Floats, friends: Entries, prior: Floats, before: Floats
) -> PieceAndAnswer[Floats]:
    """A user's belief: their prior, and all that they were told."""
    by_entry = replace(friends, columns=np.arange(len(friends), dtype=np.int32))
    belief = prior + by_entry.matrix(len(friends)) @ messages[0]
    return PieceAndAnswer(belief, change_and_norm(_residuals(belief), _residuals(before)))


def _pass_messages(
    homophily: float, friends: Entries, beliefs: Floats, everyone: list[Floats], *earlier: Floats
) -> Floats:
    """For each entry of `friends`: the message that its user receives, and the one that they send.

    `earlier` holds the last step's messages, and is empty in the first step.
    """
    messages = np.empty((2, len(friends), beliefs.shape[1]), np.float32)
    for part in row_batches(len(friends), beliefs.shape[1]):
        received, sent = earlier[0][:, part] if earlier else np.zeros_like(messages[:, part])
        messages[0, part] = equation_3(homophily, take_rows(everyone, friends.columns[part]), sent)
        messages[1, part] = equation_3(homophily, beliefs[friends.rows[part]], received)
    return messages


def propagate_beliefs(
    engine: Engine, friends: Pieces[Entries], prior: Dense, homophily: float, stopping: StoppingRule
) -> tuple[Dense, PropagationTrace]:
    """Each user's final beliefs as log-odds, from their priors as residuals."""
    start = engine.map(log_odds, prior)
    earlier: list[Dense] = []

    def step(beliefs: Dense) -> Dense:
        passing = partial(_pass_messages, homophily)
        messages = engine.map(passing, friends, beliefs, beliefs.whole(), *earlier)
        engine.drop(*earlier)
        earlier[:] = [messages]
        following = engine.map(equation_4, messages, friends, start, beliefs)
        return replace(following, seconds=messages.seconds + following.seconds)

    result = propagate(engine, step, start, stopping)
    engine.drop(start, *earlier)
    return result
