"""The job `membership`: sweep the defenses of counts about a table, and see who is found in it."""

from __future__ import annotations

import numpy as np

from leakgauge.counts.defenses import defenses_for
from leakgauge.counts.sweep import Sweep
from leakgauge.errors import InputError
from leakgauge.microdata.cells import TidyFrame, collect_distinct_rows, load_tidy_frames
from leakgauge.microdata.headings import column_name, column_names
from leakgauge.microdata.membership.own_counts import OwnCounts, own_predicates
from leakgauge.microdata.membership.page import page
from leakgauge.microdata.membership.random_queries import RandomQueries
from leakgauge.microdata.membership.scoring import (
    MemberRelease,
    Membership,
    Population,
    caveats_of_rates,
    roc_rates,
)
from leakgauge.microdata.membership.settings import MembershipSettings
from leakgauge.microdata.query_settings import MAX_CLASSES
from leakgauge.outcome import Outcome, Run, read_result
from leakgauge.runs.spark import shuffles_for
from leakgauge.tables.checks import refuse_rows

MAX_MEMBERS = 100_000
MAX_LEVELS = 100


def run(settings: MembershipSettings, run: Run) -> Outcome:
    """The population's classes come to the driver, and the trials run as Spark tasks."""
    workspace, specs = run.workspace, [*settings.defense, *_common_levels(settings, run)]
    tables, lines = run.open_tables(), run.read_lines(settings.predicates)
    members, everyone = load_tidy_frames([tables["table"], tables["population"]], workspace)
    if members.rows > MAX_MEMBERS:
        raise InputError(
            f"the table has {members.rows:,} rows, past the limit of {MAX_MEMBERS:,} members"
        )
    defenses = defenses_for(specs or ["none"], members.rows, most_levels=MAX_LEVELS)
    with shuffles_for(workspace.spark, everyone.rows):
        population = _split_population(members, everyone, settings)

    predicates = own_predicates(workspace.spark, population, lines, settings)
    is_own = bool(settings.crosstab or predicates)
    kind: MemberRelease = (
        OwnCounts(population, settings, predicates)
        if is_own
        else RandomQueries(population, settings, len(defenses))
    )
    sweep = Sweep(kind, settings, workspace)
    levels = sweep.search_and_run(defenses)
    caveats = [
        *members.caveats,
        *everyone.caveats,
        *(predicates.counts.caveats() if predicates else ()),
        *settings.weaknesses(defenses, has_random_queries=not is_own),
        *caveats_of_rates(levels, population, kind.fpr),
    ]
    non_members = int(population.others.sum())
    found = Membership(
        **sweep.conclude(levels, caveats, run.result),
        members=members.rows,
        non_members=non_members,
        look_alikes=population.look_alikes,
        nominal_fpr=kind.fpr,
        roc_fprs=roc_rates(non_members),
        own_queries=is_own,
        queries_limited=is_own or bool(settings.queries),
        predicates=predicates.counts if predicates else None,
    )
    return Outcome(found, page(found, settings), rules=found.rules(settings))


def _common_levels(settings: MembershipSettings, run: Run) -> list[str]:
    """The levels that stopped the attack in the result that --reconstruction names, if any."""
    if settings.reconstruction is None:
        return []
    folder, summary = read_result(run.workspace.spark, settings.reconstruction)
    if summary["job"] != "reconstruct":
        raise InputError(
            f"--reconstruction {folder} is a result of {summary['job']}, not of reconstruct"
        )
    if summary["common"] is None:
        raise InputError(
            f"in {folder}, rounding, noise and subsampling do not all have a level that stops the "
            "attack. Run reconstruct without --defense, or give --defense here."
        )
    return list(summary["common"]["specs"])


def _split_population(
    member_table: TidyFrame, population_table: TidyFrame, settings: MembershipSettings
) -> Population:
    """Find the members in the population, by --id or else by their public columns."""
    public = column_names(settings.known_columns)
    population = population_table.frame
    if settings.id:
        person = column_name(settings.id)
        for table, what in [(member_table, "table"), (population_table, "population")]:
            repeated = table.frame.groupBy(person).count().where("count > 1").select(person)
            refuse_rows(repeated, f"ids are repeated in the {what}", "Give each person one row.")
        absent = member_table.frame.join(population, person, "left_anti").select(person)
        refuse_rows(absent, "members are not in the population", "It must include them.")
        population = population.join(member_table.frame, person, "left_anti").unionByName(
            member_table.frame
        )
    classes = collect_distinct_rows(population, public, MAX_CLASSES, "the population").merge(
        collect_distinct_rows(member_table.frame, public, MAX_CLASSES, "the table").rename(
            columns={"count": "members"}
        ),
        how="outer",
    )
    classes = classes.fillna(0).assign(others=lambda rows: rows["count"] - rows.members)
    if lacking := -int(classes.others.clip(upper=0).sum()):
        raise InputError(
            f"{lacking:,} of the {member_table.rows:,} members cannot be found in the population. "
            "It must include the members, with their public columns written alike."
        )
    members, others = (classes[name].to_numpy(np.int64) for name in ("members", "others"))
    if others.sum() < 2:
        raise InputError("the population has no non-members to measure false positives on")
    return Population(classes[public], population_table.numbers, members, others)
