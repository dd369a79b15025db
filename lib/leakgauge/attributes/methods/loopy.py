"""The paper's basic version: loopy belief propagation (Equations 2 to 4), in log-odds.

Sums of log-odds neither overflow nor vanish at a hub, as the paper's products would. Each end of
a friendship works out both of its messages, so that only beliefs pass between chunks.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from leakgauge.engines.engine import Answered, Engine, Pieces
from leakgauge.graph.chunks import Dense, Entries, Floats, batches, take_rows
from leakgauge.graph.propagation import Stopping, Trace, change_and_norm, propagate

_SUREST = 1 - 1e-7


def log_odds(residuals: Floats) -> Floats:
    return np.asarray(
        2 * np.arctanh(np.clip(2 * residuals.astype(float), -_SUREST, _SUREST)), np.float32
    )


def _residuals(beliefs: Floats) -> Floats:
    return np.asarray(np.tanh(beliefs / 2) / 2)


def equation_3(homophily: float, belief: Floats, received: Floats) -> Floats:
    """What a user tells a friend: their belief, less what that friend told them."""
    return log_odds(np.asarray(homophily * np.tanh((belief - received) / 2)))


def equation_4(
    messages: Floats, friends: Entries, prior: Floats, before: Floats
) -> Answered[Floats]:
    """A user's belief: their prior, and all that they were told."""
    each = replace(friends, columns=np.arange(len(friends), dtype=np.int32))
    belief = prior + each.matrix(len(friends)) @ messages[0]
    return Answered(belief, change_and_norm(_residuals(belief), _residuals(before)))


def _pass_messages(
    homophily: float, friends: Entries, beliefs: Floats, everyone: list[Floats], *earlier: Floats
) -> Floats:
    """For each entry, the message that its user receives, and the one that they send."""
    messages = np.empty((2, len(friends), beliefs.shape[1]), np.float32)
    for part in batches(len(friends), beliefs.shape[1]):
        received, sent = earlier[0][:, part] if earlier else np.zeros_like(messages[:, part])
        messages[0, part] = equation_3(homophily, take_rows(everyone, friends.columns[part]), sent)
        messages[1, part] = equation_3(homophily, beliefs[friends.rows[part]], received)
    return messages


def propagate_beliefs(
    engine: Engine, friends: Pieces[Entries], prior: Dense, homophily: float, stopping: Stopping
) -> tuple[Dense, Trace]:
    """The posteriors' log-odds, from the residual priors."""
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
