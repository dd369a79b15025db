"""Which level of each defense to advise, given the levels that were attacked.

Rounding is not monotone: a coarse level can leak where a finer one does not. So nothing is inferred
about levels in between, and only levels that were run are advised.
"""

from __future__ import annotations

from collections.abc import Sequence

from leakgauge.counts.mechanisms import MECHANISMS
from leakgauge.microdata.reconstruct.findings import CommonLevels, Protection, ReconstructionLevel

COMPARED_DEFENSES = ("round", "noise", "subsample")  # those that `CommonLevels` is about


def advise(
    levels: Sequence[ReconstructionLevel],
) -> tuple[dict[str, Protection], CommonLevels | None]:
    """Each defense's most accurate level that stops the attack.

    If all the COMPARED_DEFENSES have one, it also returns levels of them that add about equal
    error.
    """
    protections, stopping = {}, {}
    for kind in dict.fromkeys(level.defense for level in levels):
        by_cost = sorted(
            (level for level in levels if level.defense == kind), key=lambda level: level.cost
        )
        stopping[kind] = [level for level in by_cost if level.stops_attack]
        if not stopping[kind]:
            protections[kind] = Protection(None, None, [])
            continue
        best = stopping[kind][0]
        # A smaller sample, or a smaller ε, is the stronger defense, although its number is lower.
        sign = -1 if MECHANISMS[kind].samples_rows or MECHANISMS[kind].is_private else 1
        leaking = [
            level
            for level in by_cost
            if sign * level.level > sign * best.level
            and not level.stops_attack
            and level.risk
            and level.risk.low > 0
        ]
        specs = [level.spec for level in sorted(leaking, key=lambda level: level.level)]
        protections[kind] = Protection(best.spec, best.cost, specs)
    if not all(stopping.get(kind) for kind in COMPARED_DEFENSES):
        return protections, None
    rmse = max(stopping[kind][0].cost for kind in COMPARED_DEFENSES)
    nearest = [
        min(stopping[kind], key=lambda level: abs(level.cost - rmse)) for kind in COMPARED_DEFENSES
    ]
    return protections, CommonLevels(rmse, [level.spec for level in nearest])
