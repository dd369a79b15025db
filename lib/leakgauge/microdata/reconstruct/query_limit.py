"""Up to how many queries each level stops the attack, for a user who has stated no limit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from leakgauge.counts.defenses import Defense
from leakgauge.microdata.query_settings import MAX_RECONSTRUCTION_QUERIES
from leakgauge.microdata.reconstruct.findings import ReconstructionLevel, RiskAtQueries
from leakgauge.microdata.reconstruct.scoring import LevelScorer
from leakgauge.microdata.reconstruct.trials import QueryTrials
from leakgauge.runs.workspace import Record, Workspace

MULTIPLES, DIVISORS = (4, 16, 64), (4, 16)  # of the default number of queries
MAX_LEVELS = 12  # that are attacked again
FULL_LEAK = 0.9  # a risk past which more queries show nothing new
ATTACKS = ("pattern", "bayes")


def vary_queries(
    levels: Sequence[ReconstructionLevel],
    trials: QueryTrials,
    scorer: LevelScorer,
    workspace: Workspace,
) -> list[ReconstructionLevel]:
    """Attack some levels again with more queries, and with fewer until they stop the attack.

    Returns all the levels with their `growth` and `holds_up_to`. None is trusted, since a real
    attacker could ask still more.
    """
    rows, default_queries = len(trials.inputs), trials.queries
    attacks = tuple(name for name in trials.settings.attacks if name in ATTACKS)
    if attacks:
        trials = replace(trials, settings=replace(trials.settings, attacks=attacks))
    curves = {
        Defense(level.defense, level.level): [
            RiskAtQueries(default_queries, level.risk, level.stops_attack)
        ]
        for level in _levels_to_retry(levels)
    }

    def ask(queries: int, defenses: list[Defense]) -> None:
        def run() -> Record:
            records = replace(trials, queries=queries).run(workspace.spark, defenses)
            return {"rows": [row | {"estimates": None} for row in records]}

        if defenses:
            for level in scorer.levels(workspace.stage(f"ask {queries} queries", run)["rows"]):
                curves[Defense(level.defense, level.level)].append(
                    RiskAtQueries(queries, level.risk, level.stops_attack)
                )

    for queries in (default_queries * times for times in MULTIPLES):
        rising = [
            defense
            for defense, (*_, last) in curves.items()
            if last.risk and last.risk.estimate < FULL_LEAK
        ]
        if queries <= MAX_RECONSTRUCTION_QUERIES:
            ask(queries, rising)
            continue
        # Repeating a query helps only against noise that is drawn anew.
        ask(queries, [defense for defense in rising if defense.draws_noise(rows)])
        fixed = [
            defense
            for defense in rising
            if curves[defense][-1].queries < MAX_RECONSTRUCTION_QUERIES
        ]
        ask(MAX_RECONSTRUCTION_QUERIES, fixed)
    for queries in (default_queries // times for times in DIVISORS if default_queries >= times):
        ask(queries, [defense for defense, curve in curves.items() if not _holds_up_to(curve)])

    grown = []
    for level in levels:
        unvaried = [RiskAtQueries(default_queries, level.risk, level.stops_attack)]
        curve = sorted(curves.get(Defense(level.defense, level.level), unvaried), key=_queries)
        grown.append(replace(level, trusted=False, growth=curve, holds_up_to=_holds_up_to(curve)))
    return grown


def _queries(point: RiskAtQueries) -> int:
    return point.queries


def _holds_up_to(curve: Sequence[RiskAtQueries]) -> int | None:
    """The most queries with which a level stops the attack, before it next fails to."""
    points = sorted(curve, key=_queries)
    start = next((index for index, point in enumerate(points) if point.holds), len(points))
    return max(map(_queries, takewhile(lambda point: point.holds, points[start:])), default=None)


def _levels_to_retry(levels: Sequence[ReconstructionLevel]) -> Sequence[ReconstructionLevel]:
    """All the levels of a short sweep. Of a long one, a few of each defense's.

    They are spread over those that stop the attack, from the cheapest on. If none does, the
    costliest is taken.
    """
    if len(levels) <= MAX_LEVELS:
        return levels
    by_defense: dict[str, list[ReconstructionLevel]] = {}
    for level in sorted(levels, key=lambda level: level.cost):
        by_defense.setdefault(level.defense, []).append(level)
    chosen = []
    for of_defense in by_defense.values():
        holding = [level for level in of_defense if level.stops_attack] or of_defense[-1:]
        places = np.linspace(0, len(holding) - 1, MAX_LEVELS // len(by_defense)).round().astype(int)
        chosen += [holding[index] for index in sorted(set(places))]
    return chosen
