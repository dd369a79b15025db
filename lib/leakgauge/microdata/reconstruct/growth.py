"""How the risk grows with the number of queries, where nothing limits that number."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from leakgauge.counts.defenses.defense import Defense
from leakgauge.microdata.reconstruct.scoring import Scorer
from leakgauge.microdata.reconstruct.sweep import Growth, ReconstructionLevel
from leakgauge.microdata.reconstruct.trials import Trials
from leakgauge.microdata.settings import MAX_RECONSTRUCTION_QUERIES
from leakgauge.runs.workspace import Record, Workspace

MORE, FEWER = (4, 16, 64), (4, 16)  # times the default number of queries
MOST_LEVELS = 12
FULL_LEAK = 0.9  # a risk past which more queries show nothing new
ATTACKS = ("pattern", "bayes")


def grow(
    levels: Sequence[ReconstructionLevel], trials: Trials, scorer: Scorer, workspace: Workspace
) -> list[ReconstructionLevel]:
    """The levels, some of them with their risk at more queries, and at fewer until they hold."""
    rows, first = len(trials.inputs), trials.queries
    attacks = tuple(name for name in trials.settings.attacks if name in ATTACKS)
    if attacks:
        trials = replace(trials, settings=replace(trials.settings, attacks=attacks))
    curves = {
        Defense(level.defense, level.level): [Growth(first, level.risk, level.stops_attack)]
        for level in _chosen(levels)
    }

    def ask(queries: int, defenses: list[Defense]) -> None:
        def run() -> Record:
            found = replace(trials, queries=queries).run(workspace.spark, defenses)
            return {"rows": [row | {"estimates": None} for row in found]}

        if defenses:
            for own in scorer.levels(workspace.stage(f"ask {queries} queries", run)["rows"]):
                curves[Defense(own.defense, own.level)].append(
                    Growth(queries, own.risk, own.stops_attack)
                )

    for queries in (first * times for times in MORE):
        rising = [
            defense
            for defense, (*_, last) in curves.items()
            if last.risk and last.risk.estimate < FULL_LEAK
        ]
        if queries <= MAX_RECONSTRUCTION_QUERIES:
            ask(queries, rising)
            continue
        # Repeating a query helps only against noise that is drawn anew.
        ask(queries, [own for own in rising if own.draws_noise(rows)])
        fixed = [own for own in rising if curves[own][-1].queries < MAX_RECONSTRUCTION_QUERIES]
        ask(MAX_RECONSTRUCTION_QUERIES, fixed)
    for queries in (first // times for times in FEWER if first >= times):
        ask(queries, [defense for defense, own in curves.items() if not _holds_up_to(own)])

    grown = []
    for level in levels:
        own = [Growth(first, level.risk, level.stops_attack)]
        curve = sorted(curves.get(Defense(level.defense, level.level), own), key=_queries)
        grown.append(replace(level, trusted=False, growth=curve, holds_up_to=_holds_up_to(curve)))
    return grown


def _queries(point: Growth) -> int:
    return point.queries


def _holds_up_to(curve: Sequence[Growth]) -> int | None:
    """The last number of queries in the first run of those with which a level holds."""
    points = sorted(curve, key=_queries)
    start = next((at for at, point in enumerate(points) if point.holds), len(points))
    return max(map(_queries, takewhile(lambda point: point.holds, points[start:])), default=None)


def _chosen(levels: Sequence[ReconstructionLevel]) -> Sequence[ReconstructionLevel]:
    """Of a long sweep, a few of each defense's levels that hold, the cheapest among them."""
    if len(levels) <= MOST_LEVELS:
        return levels
    kinds: dict[str, list[ReconstructionLevel]] = {}
    for level in sorted(levels, key=lambda level: level.cost):
        kinds.setdefault(level.defense, []).append(level)
    chosen = []
    for own in kinds.values():
        holding = [level for level in own if level.stops_attack] or own[-1:]
        places = np.linspace(0, len(holding) - 1, MOST_LEVELS // len(kinds)).round().astype(int)
        chosen += [holding[at] for at in sorted(set(places))]
    return chosen
