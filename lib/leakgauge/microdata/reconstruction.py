"""The audit of statistics about a table: how much of a secret column they give away."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np
import pandas as pd

from leakgauge.counts.defenses import KINDS, Defense, defenses_for
from leakgauge.counts.design import Design
from leakgauge.counts.mechanisms import Reals
from leakgauge.errors import InputError
from leakgauge.levels import Judged, worst_risk
from leakgauge.microdata import single_target, sweep
from leakgauge.microdata.frames import load_cells
from leakgauge.microdata.predicates import hash_inputs, sql_predicates
from leakgauge.microdata.secrets import Secrets, collect_secrets, guess_from_reference
from leakgauge.microdata.settings import ReconstructSettings
from leakgauge.microdata.sweep import AttackScore, Common, Protection, ReconstructionLevel
from leakgauge.microdata.trials import Bits, Trials
from leakgauge.runs.storage import Location
from leakgauge.runs.tasks import run_tasks
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.statistics import (
    Estimate,
    gain_over_baseline,
    over_trials,
    share_over_trials,
    strongest,
    wilson,
)
from leakgauge.tables.reader import Table

FEW_RARE_ROWS = 30
REFINING_ROUNDS = 2
LEVELS_PER_ITEM = 100


@dataclass(frozen=True)
class Baseline:
    """What can be had without any release."""

    accuracy: Estimate
    rare_recall: Estimate


@dataclass(frozen=True)
class SingleTarget:
    prime: int
    queries: int
    accuracy: dict[str, Estimate]
    colliding: Estimate


@dataclass(frozen=True, kw_only=True)
class Reconstruction(Judged):
    levels: Sequence[ReconstructionLevel]
    rows: int
    rare_value: str
    rare_rows: int
    queries: int
    own_queries: bool
    baselines: dict[str, Baseline]
    margin: float
    protection: dict[str, Protection]
    common: Common | None
    single_target: SingleTarget | None


def reconstruct(
    table: Table,
    reference: Table | None,
    conditions: Sequence[str] | None,
    settings: ReconstructSettings,
    trials: Location,
    workspace: Workspace,
) -> Reconstruction:
    """Run every trial as part of a Spark task, and save a row for each attack in it."""
    if conditions is not None and settings.queries is not None:
        raise InputError("give either --queries or --predicates")
    cells, *others = load_cells([table, *filter(None, [reference])], workspace)
    secrets = collect_secrets(cells, settings)
    rows, is_rare = cells.rows, secrets.bits != secrets.commoner
    defenses = defenses_for(settings.defense, rows) or sweep.homework_levels(rows)
    guesses = {"commoner value": np.full(rows, secrets.commoner)}
    if others:
        guesses["public columns"] = guess_from_reference(
            others[0], secrets.public, secrets.values, settings
        )
    given = None
    if conditions is not None:
        spark = workspace.spark
        given = Design.of(
            sql_predicates(spark, secrets.public, settings.public, cells.numbers, conditions)
        )
    inputs = hash_inputs(secrets.public, settings)
    queries = given.articles if given else settings.queries or 2 * rows
    run = Trials(inputs, given, queries, secrets.bits, secrets.commoner, settings)

    found = workspace.stage("run trials", partial(_run, run, defenses, workspace))["rows"]
    levels = _levels(found, is_rare, settings)
    refines = not settings.defense if settings.refine is None else settings.refine
    for number in range(1, 1 + REFINING_ROUNDS * refines):
        if added := sweep.transition_levels(levels):
            found += workspace.stage(f"refine {number}", partial(_run, run, added, workspace))[
                "rows"
            ]
            levels = _levels(found, is_rare, settings)
    trials.write_rows(pd.DataFrame(found).sort_values(["defense", "level", "attack", "trial"]))

    protection, common = sweep.advise(levels)
    is_small = given is None and rows <= single_target.MAX_ROWS
    return Reconstruction(
        risk=worst_risk(levels),
        trusted=all(level.trusted for level in levels),
        warnings=list(_warnings(levels, protection, secrets, settings)),
        levels=levels,
        rows=rows,
        rare_value=secrets.values[not secrets.commoner],
        rare_rows=int(is_rare.sum()),
        queries=queries,
        own_queries=given is not None,
        baselines={
            name: _baseline(guess == secrets.bits, is_rare) for name, guess in guesses.items()
        },
        margin=settings.margin,
        protection=protection,
        common=common,
        single_target=(
            _single_target(inputs, secrets.bits, settings, workspace)
            if settings.single_target and is_small
            else None
        ),
    )


def _run(trials: Trials, defenses: Sequence[Defense], workspace: Workspace) -> Record:
    count, slots = trials.settings.trials, workspace.spark.sparkContext.defaultParallelism
    parts = min(len(defenses), max(ceil(len(defenses) / LEVELS_PER_ITEM), ceil(slots / count)))
    items = [(trial, defenses[part::parts]) for trial in range(count) for part in range(parts)]
    return {"rows": [row for rows in run_tasks(workspace.spark, trials, items) for row in rows]}


def _baseline(is_right: Bits, is_rare: Bits) -> Baseline:
    return Baseline(
        *(wilson(float(hits.mean()), len(hits)) for hits in (is_right, is_right[is_rare]))
    )


def _levels(
    found: list[Record], is_rare: Bits, settings: ReconstructSettings
) -> list[ReconstructionLevel]:
    levels = []
    for (kind, level), rows in pd.DataFrame(found).groupby(["defense", "level"]):
        attacks = {
            str(name): _score(own, int(is_rare.sum()), len(is_rare))
            for name, own in rows.groupby("attack", sort=False)
        }
        risk = strongest([score.risk for score in attacks.values() if score.risk])
        trusted = "bayes" in attacks and bool(rows.converged.all())
        levels.append(
            ReconstructionLevel(
                defense=kind,
                level=float(level),
                cost=float(rows.rmse.mean()),
                risk=risk,
                trusted=trusted,
                attacks=attacks,
                strongest_attack=max(
                    reversed(attacks), key=lambda name: attacks[name].accuracy.estimate
                ),
                stops_attack=trusted and risk.high < settings.margin,
            )
        )
    return sorted(levels, key=lambda level: (KINDS.index(level.defense), level.level))


def _score(trials: pd.DataFrame, rare: int, rows: int) -> AttackScore:
    """The table is the one to be published, so the intervals are over trials, not over people."""
    found, kept = np.rint(trials.rare_recall * rare), np.rint(trials.common_recall * (rows - rare))
    pooled = gain_over_baseline(
        kept.sum(), found.sum(), (rows - rare - kept).sum(), (rare - found).sum()
    )
    return AttackScore(
        share_over_trials(found + kept, rows),
        share_over_trials(found, rare),
        pooled and over_trials(pooled, 1 - (rows - found - kept) / rare),
    )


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


def _warnings(
    levels: Sequence[ReconstructionLevel],
    protection: dict[str, Protection],
    secrets: Secrets,
    settings: ReconstructSettings,
) -> Iterator[str]:
    if (rare := (secrets.bits != secrets.commoner).sum()) < FEW_RARE_ROWS:
        yield (
            f"Only {rare} of the {len(secrets.bits):,} rows have the rarer value, so the intervals "
            "are wide, and hold for this table only."
        )
    for advice in protection.values():
        if advice.leaks_again:
            yield (
                f"{advice.spec} stops the attack, but {len(advice.leaks_again)} higher levels leak "
                f"again: {_listed(advice.leaks_again)}. Do not take a higher level to be safer."
            )
    if "bayes" not in settings.attacks:
        yield "bayes was not run. It is the strongest attack, so without it no level can pass."
    elif restless := [level.spec for level in levels if not level.trusted]:
        yield (
            f"An attack did not converge under {_listed(restless)}, so a low risk there means "
            "nothing."
        )
    if twins := secrets.public.duplicated(keep=False).sum():
        yield f"{twins:,} rows share all their public columns with another, so no query parts them."


def _listed(specs: Sequence[str], most: int = 8) -> str:
    return ", ".join(specs if len(specs) <= most else [*specs[: most - 1], "...", specs[-1]])
