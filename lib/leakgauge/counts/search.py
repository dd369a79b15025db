"""Searching for the most accurate level of a defense that passes."""

from __future__ import annotations

from collections.abc import Callable

from leakgauge.counts.defenses import LEAST_EPSILON, Defense
from leakgauge.counts.mechanisms import MECHANISMS
from leakgauge.levels import Level

STEPS = (1, 1.25, 1.6, 2, 2.5, 3.2, 4, 5, 6.3, 8)  # of a decade, each a quarter above the last
WHOLE_STEPS = (1, 2, 3, 5)
MOST_EPSILON = 10  # past it, the guarantee means little
LEAST_DEVIATION = 0.5
MOST_HIDDEN = 100  # the largest count that a search for `suppress` hides


def ladder(kind: str, rows: int) -> list[Defense]:
    """The levels among which the search chooses, from the most accurate on."""
    mechanism = MECHANISMS[kind]

    def between(least: float, most: float, steps: tuple[float, ...] = STEPS) -> list[float]:
        numbers = (float(f"{step}e{power}") for power in range(-3, 10) for step in steps)
        return [number for number in numbers if least <= number <= max(least, most)]

    if mechanism.is_private:
        levels = between(LEAST_EPSILON, MOST_EPSILON)[::-1]
    elif mechanism.samples_rows:
        levels = [max(1, round(rows * share)) for share in [0.9, *between(0.001, 0.8)[::-1]]]
    elif mechanism.is_deterministic:
        levels = between(2, MOST_HIDDEN if kind == "suppress" else rows, WHOLE_STEPS)
    else:
        levels = between(LEAST_DEVIATION, rows)
    return [Defense(kind, float(level)) for level in dict.fromkeys(levels)]


def search(
    kind: str, rows: int, limit: float, judge: Callable[[Defense], Level]
) -> tuple[Defense, list[Level]]:
    """The most accurate level that passes, or else the strongest tried; and all that were tried.

    Random errors are searched by halving. Rounding and hiding can leak again at a stronger level,
    so their levels are tried one after another.
    """
    defenses = ladder(kind, rows)
    tried: list[Level] = []
    first, end = 0, len(defenses)  # the level that is sought lies here, or at `end`
    while first < end:
        at = first if MECHANISMS[kind].is_deterministic else (first + end) // 2
        if not tried and MECHANISMS[kind].is_private:
            at = defenses.index(Defense(kind, 1))  # near which most answers lie
        tried.append(judge(defenses[at]))
        first, end = (first, at) if tried[-1].verdict(limit) == "pass" else (at + 1, end)
    return defenses[min(end, len(defenses) - 1)], tried
