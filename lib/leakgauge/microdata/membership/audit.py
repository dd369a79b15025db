"""The audit of statistics about a table: whether they show who is in it."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

import numpy as np
import pandas as pd

from leakgauge.counts.defenses import Defense, defenses_for
from leakgauge.counts.publishing import Accountant
from leakgauge.errors import InputError
from leakgauge.levels import unconverged_warning, worst_risk
from leakgauge.microdata.arrays import Counts
from leakgauge.microdata.cells import load_tidy_frames
from leakgauge.microdata.groupings import find_groupings
from leakgauge.microdata.membership.accusations import roc_rates
from leakgauge.microdata.membership.attacks import learn_pattern
from leakgauge.microdata.membership.caveats import result_warnings
from leakgauge.microdata.membership.findings import Membership
from leakgauge.microdata.membership.own_counts import OwnCounts, OwnCountTrials
from leakgauge.microdata.membership.population import split_population
from leakgauge.microdata.membership.scoring import score_level
from leakgauge.microdata.membership.settings import MembershipSettings
from leakgauge.microdata.membership.trials import SURE_PATTERN, RandomQueryTrials
from leakgauge.microdata.patterns import PATTERN_DRAWS
from leakgauge.microdata.predicates import hash_inputs
from leakgauge.runs.spark import run_tasks, shuffles_for
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.tables.table import Table, doubts_of, other_warnings_of

MAX_MEMBERS = 100_000
MAX_LEVELS = 100
MAX_GROUPING_CELLS = 5_000
MAX_HELD_SUMS = 20_000_000  # classes times draws of the answers, which one task holds in memory


def audit_membership(
    table: Table,
    population: Table,
    conditions: Sequence[str] | None,
    settings: MembershipSettings,
    trials: Location,
    workspace: Workspace,
) -> Membership:
    """Attack the answers to random queries, or the user's own counts, at each level.

    The trials run as Spark tasks. `trials` gets a row for each trial, attack and query count.
    """
    member_table, population_table = load_tidy_frames([table, population], workspace)
    if member_table.rows > MAX_MEMBERS:
        raise InputError(
            f"the table has {member_table.rows:,} rows, past the limit of {MAX_MEMBERS:,} members"
        )
    defenses = defenses_for(settings.defense or ["none"], member_table.rows)
    if len(defenses) > MAX_LEVELS:
        raise InputError(f"{len(defenses):,} levels of defense are past the limit of {MAX_LEVELS}")
    with shuffles_for(workspace.spark, population_table.rows):
        classes = split_population(member_table, population_table, settings)
    members, others = (classes.pop(name).to_numpy(np.int64) for name in ("members", "others"))
    if others.sum() < 2:
        raise InputError("the population has no non-members to measure false positives on")

    fpr = settings.fpr or 1 / (10 * member_table.rows)
    people = members + others
    doubts = doubts_of(member_table.saved, population_table.saved)
    own_counts, predicates = None, None
    if settings.crosstab or conditions is not None:
        own_counts = OwnCounts.of(
            workspace.spark, classes, population_table.numbers, people, conditions, settings
        )
        if not own_counts.is_published.any():
            raise InputError(
                "every predicate matches nobody or everybody; there is nothing to audit"
            )
        if predicates := own_counts.predicates:
            doubts += predicates.doubts()
    doubts += settings.weaknesses(defenses, has_random_queries=not own_counts)
    # The most counts that replacing one member can move. Queries that others choose may all move.
    sensitivity = own_counts.sensitivity if own_counts else max(settings.queries)
    accountant = Accountant(sensitivity, settings.delta)
    defenses = [accountant.calibrate(defense) for defense in defenses]

    def run() -> Record:
        if own_counts:
            own_count_trials = OwnCountTrials(own_counts, members, others, fpr, settings.seed)
            items = _releases(defenses, member_table.rows, settings.trials)
            return {"rows": run_tasks(workspace.spark, own_count_trials, items)}
        random_trials = _random_query_trials(
            classes, population_table.numbers, members, others, defenses, fpr, settings
        )
        return {"rows": run_tasks(workspace.spark, random_trials, range(settings.trials))}

    record = workspace.stage("run trials", run)
    rows = pd.DataFrame([row for trial in record["rows"] for row in trial])
    trials.write_rows(rows.drop(columns="roc"))
    levels = [
        score_level(part, member_table.rows, fpr, not doubts, accountant)
        for _, part in rows.groupby(["defense", "level"], sort=False)
    ]
    if unconverged := [level.spec for level in levels if not (level.trusted or doubts)]:
        doubts.append(unconverged_warning(", ".join(unconverged)))
    look_alikes = int(others @ (members > 0))
    return Membership(
        risk=worst_risk(levels),
        trusted=not doubts,
        warnings=[
            *doubts,
            *result_warnings(levels, int(others.sum()), look_alikes, fpr),
            *other_warnings_of(member_table.saved, population_table.saved),
        ],
        levels=levels,
        members=member_table.rows,
        non_members=int(others.sum()),
        look_alikes=look_alikes,
        nominal_fpr=fpr,
        roc_fprs=roc_rates(int(others.sum())),
        own_queries=own_counts is not None,
        predicates=predicates,
    )


def _releases(
    defenses: Sequence[Defense], members: int, trials: int
) -> list[tuple[Defense, Sequence[int]]]:
    """Each release to attack, with the trials that it serves. One without noise serves them all."""
    releases: list[tuple[Defense, Sequence[int]]] = []
    for defense in defenses:
        if defense.draws_noise(members):
            releases += [(defense, [trial]) for trial in range(trials)]
        else:
            releases.append((defense, range(trials)))
    return releases


def _random_query_trials(
    classes: pd.DataFrame,
    numbers: frozenset[str],
    members: Counts,
    others: Counts,
    defenses: Sequence[Defense],
    fpr: float,
    settings: MembershipSettings,
) -> RandomQueryTrials:
    """The trials on random queries. If the members follow a pattern, each has several draws."""
    people, draws = members + others, 1
    groupings = find_groupings(classes, numbers, people, MAX_GROUPING_CELLS)
    if learn_pattern(groupings, people, int(members.sum()), members * 1.0, 0).chance > SURE_PATTERN:
        draws = min(PATTERN_DRAWS, ceil(MAX_HELD_SUMS / len(classes) / len(defenses)))
    inputs = hash_inputs(classes, settings)
    return RandomQueryTrials(inputs, members, others, defenses, draws, groupings, fpr, settings)
