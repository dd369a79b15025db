"""The audit of queries about a table: how much of a secret column their answers give away."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from leakgauge.counts.decoding.problem import Design
from leakgauge.counts.defenses import Defense, defenses_for
from leakgauge.counts.publishing import Accountant, Publisher, release_warnings
from leakgauge.levels import bit_findings_fields
from leakgauge.microdata.arrays import Reals
from leakgauge.microdata.cells import load_tidy_frames, output_heading
from leakgauge.microdata.groupings import find_groupings
from leakgauge.microdata.predicates import (
    PredicateCounts,
    conditions_in,
    hash_inputs,
    sql_predicates,
)
from leakgauge.microdata.reconstruct import caveats, single_target, sweep
from leakgauge.microdata.reconstruct.advice import advise
from leakgauge.microdata.reconstruct.attacks import Bits
from leakgauge.microdata.reconstruct.baselines import (
    BaselineScore,
    guess_by_regression,
    pattern_chances,
)
from leakgauge.microdata.reconstruct.estimates import estimates_table
from leakgauge.microdata.reconstruct.findings import (
    Reconstruction,
    ReconstructionLevel,
    SingleTarget,
)
from leakgauge.microdata.reconstruct.query_limit import vary_queries
from leakgauge.microdata.reconstruct.scoring import LevelScorer
from leakgauge.microdata.reconstruct.secrets import SecretTable, collect_reference, collect_secrets
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.microdata.reconstruct.trials import QueryTrials
from leakgauge.risk.bits import Truth
from leakgauge.runs.spark import run_tasks
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.statistics import share_over_trials
from leakgauge.tables.table import Table, doubts_of, other_warnings_of

REFINING_ROUNDS = 2  # of adding levels where the attack turns from success to failure
MAX_GROUPING_CELLS = 300  # the time to fit a grouping grows with the cube of its cells


def reconstruct(
    table: Table,
    reference: Table | None,
    conditions: Sequence[str] | None,
    settings: ReconstructSettings,
    out: Location,
    estimates: Location | None,
    workspace: Workspace,
) -> Reconstruction:
    """Attack the answers to random queries, or to the user's SQL `conditions`, at each level.

    The table comes to the driver, and the trials run as Spark tasks. `trials` and any `release`
    are written into `out`.
    """
    frames = load_tidy_frames([table, reference] if reference else [table], workspace)
    tidy = frames[0]
    secrets, rows = collect_secrets(tidy, settings), tidy.rows
    defenses = defenses_for(settings.defense, rows) or sweep.default_levels(rows)
    listed_queries, predicates = None, None
    if conditions is not None:
        spark = workspace.spark
        holds = sql_predicates(spark, secrets.public, settings.public, tidy.numbers, conditions)
        listed_queries = Design.of(holds)
        predicates = PredicateCounts.of(holds)

    groupings = find_groupings(secrets.public, secrets.numbers, np.ones(rows), MAX_GROUPING_CELLS)
    reference_table = collect_reference(frames[1], secrets, settings) if reference else None
    pattern = pattern_chances(secrets, reference_table, settings.seed)
    baseline_guesses = {"commoner value": np.full(rows, secrets.commoner)}
    if reference_table:
        baseline_guesses["public columns"] = guess_by_regression(secrets, reference_table)
    if pattern is not None:
        baseline_guesses["pattern"] = pattern > 0.5
    known_pattern = pattern if settings.baseline == "pattern" else None
    truth = Truth(secrets.bits * 1.0, ~secrets.bits * 1.0, known_pattern)

    inputs = hash_inputs(secrets.public, settings)
    queries = listed_queries.articles if listed_queries else settings.queries or 2 * rows
    # The most counts that one person can move. Queries that others choose may all include them.
    sensitivity = int(listed_queries.transposed.sizes.max()) if listed_queries else queries
    accountant = Accountant(sensitivity, settings.delta)
    trials = QueryTrials(
        inputs, listed_queries, queries, groupings, truth, pattern is not None, settings, accountant
    )
    saved = [frame.saved for frame in frames]
    doubts = [*doubts_of(*saved), *caveats.query_doubts(secrets, predicates, settings)]
    scorer = LevelScorer(truth, secrets.rare_value, settings, not doubts, accountant)
    levels = _sweep(trials, scorer, defenses, secrets, out / "trials", estimates, workspace)
    is_limited = bool(listed_queries or settings.queries or settings.as_published)
    if weaknesses := list(settings.weaknesses(defenses, has_random_queries=not listed_queries)):
        # The levels still say whether they stop this attack, as the original experiment asks.
        levels = [replace(level, trusted=False) for level in levels]
        doubts += weaknesses
    if not is_limited:
        levels = vary_queries(levels, trials, scorer, workspace)
        doubts.append(caveats.unlimited_queries_doubt(queries))
    if scorer.baseline_hides_certainty:
        doubts.append(caveats.PERFECT_PATTERN_DOUBT)

    release = None
    if settings.write_release and listed_queries and conditions:
        exact_counts = partial(_exact_counts, listed_queries, conditions, secrets, settings.secret)
        publisher = Publisher(accountant, rows, out / "release", workspace)
        release = publisher.publish(levels, settings.max_risk, exact_counts)

    protection, common = advise(levels)
    tries_single_target = listed_queries is None and rows <= single_target.MAX_ROWS
    return Reconstruction(
        **bit_findings_fields(levels),
        warnings=[
            *doubts,
            *caveats.result_warnings(levels, protection, secrets, predicates),
            *release_warnings(release),
            *other_warnings_of(*saved),
        ],
        rows=rows,
        rare_value=secrets.rare_value,
        rare_rows=round(truth.rare.sum()),
        queries=queries,
        queries_limited=is_limited,
        own_queries=listed_queries is not None,
        predicates=predicates,
        baseline=settings.baseline,
        baselines={
            name: BaselineScore.of(guess, secrets) for name, guess in baseline_guesses.items()
        },
        pattern_risks={} if pattern is None else scorer.pattern_risks(pattern),
        margin=settings.threshold,
        protection=protection,
        common=common,
        single_target=(
            _single_target(inputs, secrets.bits, settings, workspace)
            if settings.single_target and tries_single_target
            else None
        ),
        release=release,
    )


def _exact_counts(
    listed_queries: Design, conditions: Sequence[str], secrets: SecretTable, secret: str
) -> list[pa.Table]:
    """For each predicate, how many of its rows have the value that counts as 1."""
    counted_value = [secrets.values[1]] * listed_queries.articles
    columns = {
        "predicate": conditions_in(conditions),
        output_heading(secret, ("predicate", "count")): counted_value,
        "count": listed_queries.counts(secrets.bits),
    }
    return [pa.table(columns)]


def _sweep(
    trials: QueryTrials,
    scorer: LevelScorer,
    defenses: Sequence[Defense],
    secrets: SecretTable,
    trials_folder: Location,
    estimates: Location | None,
    workspace: Workspace,
) -> list[ReconstructionLevel]:
    """Attack the given levels and any that are added, and save their trials and estimates."""

    def attack(number: int, defenses: Sequence[Defense]) -> Record:
        rows = trials.run(workspace.spark, defenses)
        if estimates is not None:
            shown = [row for row in rows if "estimates" in row]
            shown.sort(key=lambda row: (row["defense"], row["level"]))
            estimates.write_rows(estimates_table(shown, secrets.people), number)
        return {"rows": [row | {"estimates": None} for row in rows]}

    records = workspace.stage("run trials", partial(attack, 0, defenses))["rows"]
    levels, settings = scorer.levels(records), trials.settings
    refines = not settings.defense if settings.refine is None else settings.refine
    rounds = REFINING_ROUNDS if refines else 0
    for number in range(1, 1 + rounds):
        if added := sweep.transition_levels(levels):
            stage = f"add levels in round {number}"
            records += workspace.stage(stage, partial(attack, number, added))["rows"]
            levels = scorer.levels(records)
    table = pd.DataFrame(records).drop(columns=["tally", "estimates"])
    trials_folder.write_rows(table.sort_values(["defense", "level", "attack", "trial"]))
    return levels


def _single_target(
    inputs: Reals, bits: Bits, settings: ReconstructSettings, workspace: Workspace
) -> SingleTarget:
    """Run the attack that needs only one person's public columns, and score it over the trials."""
    work = partial(single_target.attack_each, inputs, bits, settings.seed)
    record = workspace.stage(
        "attack one person at a time",
        lambda: {"rows": run_tasks(workspace.spark, work, range(settings.trials))},
    )
    shares = {
        str(name): share_over_trials(hits, len(bits))
        for name, hits in pd.DataFrame(record["rows"]).items()
    }
    prime = single_target.single_target_prime(len(bits))
    colliding = shares.pop("colliding")
    return SingleTarget(prime, 2 * prime, shares, colliding)
