"""The slides' min/max message passing.

An article tells user i that their bit is at most its count less the others' lower bounds, and at
least its count less the others' upper bounds. A user keeps the tightest bounds. Messages only ever
tighten, so their order does not matter, and an article speaks again only when a bound has moved.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.compiling import compiled
from leakgauge.counts.defenses.mechanisms import CountEvidence
from leakgauge.counts.designs.design import Design

States = NDArray[np.int8]
UNRESOLVED, ZERO, ONE = 0, 1, 2


def tighten(design: Design, evidence: CountEvidence, states: States) -> int:
    """Resolve, in place, all users that can be. Returns the number of counts then contradicted."""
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
    starts: Any, members: Any, user_starts: Any, received: Any, low: Any, high: Any, states: Any
) -> int:
    count = len(starts) - 1
    least, most = np.zeros(count, np.int64), np.zeros(count, np.int64)  # sums of users' bounds
    for article in range(count):
        for push in range(starts[article], starts[article + 1]):
            least[article] += states[members[push]] == ONE
            most[article] += states[members[push]] != ZERO
    waiting, is_waiting = np.arange(count), np.ones(count, np.bool_)
    top = count
    while top:
        top -= 1
        article = waiting[top]
        is_waiting[article] = False
        if least[article] == most[article]:
            continue
        if high[article] - least[article] <= 0:
            verdict = ZERO
        elif low[article] - (most[article] - 1) >= 1:
            verdict = ONE
        else:
            continue
        for push in range(starts[article], starts[article + 1]):
            user = members[push]
            if states[user] != UNRESOLVED:
                continue
            states[user] = verdict
            for link in range(user_starts[user], user_starts[user + 1]):
                other = received[link]
                least[other] += verdict == ONE
                most[other] -= verdict == ZERO
                if not is_waiting[other]:
                    is_waiting[other] = True
                    waiting[top] = other
                    top += 1
    return int(((least > high) | (most < low)).sum())
