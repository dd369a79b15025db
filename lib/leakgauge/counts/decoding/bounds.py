"""The decoder `bounds`: Su and Lu's min/max message passing, which finds bits that are certain.

An article tells a user that their bit is at most its count minus the other users' lower bounds,
and at least its count minus the others' upper bounds. A user keeps the tightest bounds. Bounds only
ever tighten, so the order of the messages does not matter, and an article needs another look only
when the bound of one of its users has moved.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.compiling import compiled
from leakgauge.counts.designs.design import Design
from leakgauge.counts.mechanisms import CountEvidence

States = NDArray[np.int8]  # for each user, what is certain about their bit
UNRESOLVED, ZERO, ONE = 0, 1, 2


def tighten(design: Design, evidence: CountEvidence, states: States) -> int:
    """Resolve, in place, all users that can be. Returns how many counts are then contradicted."""
    by_user = design.transposed
    return int(
        _tighten(
            design.starts,
            design.members,
            by_user.starts,
            by_user.members,
            evidence.low,
            evidence.high,
            states,
        )
    )


@compiled
def _tighten(
    starts: Any,
    members: Any,
    user_starts: Any,
    user_articles: Any,
    low: Any,
    high: Any,
    states: Any,
) -> int:
    articles = len(starts) - 1
    # The fewest and the most ones that each audience can have, by its users' states.
    fewest, most = np.zeros(articles, np.int64), np.zeros(articles, np.int64)
    for article in range(articles):
        for push in range(starts[article], starts[article + 1]):
            fewest[article] += 1 if states[members[push]] == ONE else 0
            most[article] += 0 if states[members[push]] == ZERO else 1

    # The articles that need a look are stack[:waiting].
    stack, is_waiting, waiting = np.arange(articles), np.ones(articles, np.bool_), articles
    while waiting:
        waiting -= 1
        article = stack[waiting]
        is_waiting[article] = False
        if fewest[article] == most[article]:  # all its users are resolved
            continue
        if high[article] <= fewest[article]:  # the known ones use up the count
            state = ZERO
        elif low[article] >= most[article]:  # the count needs every unresolved user
            state = ONE
        else:
            continue
        for push in range(starts[article], starts[article + 1]):
            user = members[push]
            if states[user] != UNRESOLVED:
                continue
            states[user] = state
            for link in range(user_starts[user], user_starts[user + 1]):
                affected = user_articles[link]
                if state == ONE:
                    fewest[affected] += 1
                else:
                    most[affected] -= 1
                if not is_waiting[affected]:
                    is_waiting[affected] = True
                    stack[waiting] = affected
                    waiting += 1
    return int(((fewest > high) | (most < low)).sum())
