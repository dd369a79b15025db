"""The audit of statistics about a table: how much of a secret column they give away."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from leakgauge.counts.defenses.defense import Defense, defenses_for
from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.counts.defenses.privacy import Accountant
from leakgauge.counts.defenses.publishing import Published, Publisher, release_warnings
from leakgauge.counts.designs.design import Design
from leakgauge.levels import JudgedBits, over_levels, unconverged_warning
from leakgauge.microdata.cells import shown_heading
from leakgauge.microdata.frames import load_cells
from leakgauge.microdata.groupings import find_groupings
from leakgauge.microdata.predicates import Predicates, conditions_in, hash_inputs, sql_predicates
from leakgauge.microdata.reconstruct import single_target, sweep
from leakgauge.microdata.reconstruct.attacks import Bits
from leakgauge.microdata.reconstruct.baselines import Baseline, guess_by_regression, pattern_chances
from leakgauge.microdata.reconstruct.estimates import estimates_table
from leakgauge.microdata.reconstruct.growth import grow
from leakgauge.microdata.reconstruct.scoring import Scorer
from leakgauge.microdata.reconstruct.secrets import (
    Secrets,
    collect_reference,
    collect_secrets,
    secret_doubts,
)
from leakgauge.microdata.reconstruct.sweep import Common, Protection, ReconstructionLevel
from leakgauge.microdata.reconstruct.trials import Trials
from leakgauge.microdata.settings import ReconstructSettings
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.bits import Truth
from leakgauge.runs.storage import Location
from leakgauge.runs.tasks.mapping import run_tasks
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.statistics import Estimate, share_over_trials
from leakgauge.tables.table import Table, doubts_of, notes_of

FEW_RARE_ROWS = 30
REFINING_ROUNDS = 2
MOST_CELLS = 300  # of one grouping, whose cost is their cube


@dataclass(frozen=True)
class SingleTarget:
    prime: int
    queries: int
    accuracy: dict[str, Estimate]
    colliding: Estimate


@dataclass(frozen=True, kw_only=True)
class Reconstruction(JudgedBits):
    levels: Sequence[ReconstructionLevel]
    rows: int
    rare_rows: int
    queries: int
    queries_limited: bool
    own_queries: bool
    predicates: Predicates | None
    baseline: str
    baselines: dict[str, Baseline]
    pattern_risks: dict[str, float | None]  # of the pattern alone, in each view; none without one
    margin: float  # the threshold of the advice
    protection: dict[str, Protection]
    common: Common | None
    single_target: SingleTarget | None
    release: Published | None = None


def reconstruct(
    table: Table,
    reference: Table | None,
    conditions: Sequence[str] | None,
    settings: ReconstructSettings,
    out: Location,
    estimates: Location | None,
    workspace: Workspace,
) -> Reconstruction:
    """Run every trial as part of a Spark task, and save a row for each attack in it."""
    cells, *others = load_cells([table, *filter(None, [reference])], workspace)
    secrets, rows = collect_secrets(cells, settings), cells.rows
    defenses = defenses_for(settings.defense, rows) or sweep.homework_levels(rows)
    given, predicates = None, None
    if conditions is not None:
        spark = workspace.spark
        holds = sql_predicates(spark, secrets.public, settings.public, cells.numbers, conditions)
        given, predicates = Design.of(holds), Predicates.of(holds)

    groupings = find_groupings(secrets.public, secrets.numbers, np.ones(rows), MOST_CELLS)
    outsiders = collect_reference(others[0], secrets, settings) if others else None
    pattern = pattern_chances(secrets, outsiders, settings.seed)
    guesses = {"commoner value": np.full(rows, secrets.commoner)}
    if outsiders:
        guesses["public columns"] = guess_by_regression(secrets, outsiders)
    if pattern is not None:
        guesses["pattern"] = pattern > 0.5
    known = pattern if settings.baseline == "pattern" else None
    truth = Truth(secrets.bits * 1.0, ~secrets.bits * 1.0, known)

    inputs = hash_inputs(secrets.public, settings)
    queries = given.articles if given else settings.queries or 2 * rows
    # Queries that others will choose may all be about one person.
    accountant = Accountant(int(given.transposed.sizes.max()) if given else queries, settings.delta)
    run = Trials(
        inputs, given, queries, groupings, truth, pattern is not None, settings, accountant
    )
    read = [own.saved for own in (cells, *others)]
    doubts = [*doubts_of(*read), *_doubts(secrets, predicates, settings)]
    scorer = Scorer(truth, secrets.rare_value, settings, not doubts, accountant)
    levels = _sweep(run, scorer, defenses, secrets, out / "trials", estimates, workspace)
    is_limited = bool(given or settings.queries or settings.as_published)
    if not is_limited:
        levels = grow(levels, run, scorer, workspace)
        doubts.append(
            f"Nothing limits the queries, and an attacker who asks more than these {queries:,} "
            "learns more, so no level can pass. State your limit with --queries, or give your own "
            "with --predicates."
        )

    if scorer.hides_certainty:
        doubts.append(
            "The pattern gets every row right, so the views average and value have nothing left to "
            "measure, and no level that discloses anybody for certain can pass. If an outsider "
            "would not know that pattern, leave out --baseline pattern."
        )

    release = None
    if settings.write_release and given and conditions:
        exact = partial(_exact_counts, given, conditions, secrets, settings.secret)
        publisher = Publisher(accountant, rows, out / "release", workspace)
        release = publisher.publish(levels, settings.max_risk, exact)

    protection, common = sweep.advise(levels)
    is_small = given is None and rows <= single_target.MAX_ROWS
    return Reconstruction(
        **over_levels(levels),
        warnings=[
            *doubts,
            *_warnings(levels, protection, secrets, predicates),
            *release_warnings(release),
            *notes_of(*read),
        ],
        rows=rows,
        rare_value=secrets.rare_value,
        rare_rows=round(truth.rare.sum()),
        queries=queries,
        queries_limited=is_limited,
        own_queries=given is not None,
        predicates=predicates,
        baseline=settings.baseline,
        baselines={name: Baseline.of(guess, secrets) for name, guess in guesses.items()},
        pattern_risks={} if pattern is None else scorer.of_pattern(pattern),
        margin=settings.threshold,
        protection=protection,
        common=common,
        single_target=(
            _single_target(inputs, secrets.bits, settings, workspace)
            if settings.single_target and is_small
            else None
        ),
        release=release,
    )


def _exact_counts(
    given: Design, conditions: Sequence[str], secrets: Secrets, secret: str
) -> list[pa.Table]:
    """For each predicate, how many of its rows have the value that counts as 1."""
    columns = {
        "predicate": conditions_in(conditions),
        shown_heading(secret, ("predicate", "count")): [secrets.values[1]] * given.articles,
        "count": given.counts(secrets.bits),
    }
    return [pa.table(columns)]


def _sweep(
    run: Trials,
    scorer: Scorer,
    defenses: Sequence[Defense],
    secrets: Secrets,
    trials: Location,
    estimates: Location | None,
    workspace: Workspace,
) -> list[ReconstructionLevel]:
    """The given levels and any that refine them, whose trials and estimates are saved."""

    def attack(number: int, defenses: Sequence[Defense]) -> Record:
        rows = run.run(workspace.spark, defenses)
        if estimates is not None:
            shown = [row for row in rows if "estimates" in row]
            shown.sort(key=lambda row: (row["defense"], row["level"]))
            estimates.write_rows(estimates_table(shown, secrets.people), number)
        return {"rows": [row | {"estimates": None} for row in rows]}

    found = workspace.stage("run trials", partial(attack, 0, defenses))["rows"]
    levels, settings = scorer.levels(found), run.settings
    refines = not settings.defense if settings.refine is None else settings.refine
    for number in range(1, 1 + REFINING_ROUNDS * refines):
        if added := sweep.transition_levels(levels):
            found += workspace.stage(f"refine {number}", partial(attack, number, added))["rows"]
            levels = scorer.levels(found)
    table = pd.DataFrame(found).drop(columns=["tally", "estimates"])
    trials.write_rows(table.sort_values(["defense", "level", "attack", "trial"]))
    return levels


def _single_target(
    inputs: Reals, bits: Bits, settings: ReconstructSettings, workspace: Workspace
) -> SingleTarget:
    work = partial(single_target.attack_each, inputs, bits, settings.seed)
    record = workspace.stage(
        "single target", lambda: {"rows": run_tasks(workspace.spark, work, range(settings.trials))}
    )
    shares = {
        str(name): share_over_trials(hits, len(bits))
        for name, hits in pd.DataFrame(record["rows"]).items()
    }
    prime, colliding = single_target.single_target_prime(len(bits)), shares.pop("colliding")
    return SingleTarget(prime, 2 * prime, shares, colliding)


def _doubts(
    secrets: Secrets, predicates: Predicates | None, settings: ReconstructSettings
) -> Iterator[str]:
    """Reasons why a low risk would mean nothing."""
    yield from secret_doubts(secrets.values, settings)
    rare = (secrets.bits != secrets.commoner).sum()
    if settings.protect and rare * settings.trials < LEAST_PEOPLE:
        yield "The rarer value was scored too seldom for --protect; raise --trials."
    if predicates:
        yield from predicates.doubts()


def _warnings(
    levels: Sequence[ReconstructionLevel],
    protection: dict[str, Protection],
    secrets: Secrets,
    predicates: Predicates | None,
) -> Iterator[str]:
    if predicates and (predicates.matching_nobody or predicates.matching_everybody):
        yield (
            f"Of the {predicates.count:,} predicates, {predicates.matching_nobody:,} match nobody "
            f"and {predicates.matching_everybody:,} match everybody."
        )
    if (rare := (secrets.bits != secrets.commoner).sum()) < FEW_RARE_ROWS:
        yield (
            f"Only {rare} of the {len(secrets.bits):,} rows have the rarer value, so the intervals "
            "are wide, and hold for this table only."
        )
    for advice in protection.values():
        if advice.leaks_again:
            yield (
                f"{advice.spec} stops the attack, but higher levels leak again "
                f"({len(advice.leaks_again)} of those tried): {_listed(advice.leaks_again)}. "
                "Do not take a higher level to be safer."
            )
    if restless := [level.spec for level in levels if not level.converged]:
        yield unconverged_warning(_listed(restless))
    if twins := secrets.public.duplicated(keep=False).sum():
        yield f"{twins:,} rows share all their public columns with another, so no query parts them."


def _listed(specs: Sequence[str], most: int = 8) -> str:
    return ", ".join(specs if len(specs) <= most else [*specs[: most - 1], "...", specs[-1]])
