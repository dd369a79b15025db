"""The audit of published counts: attack each release, and score that against the truth if given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from pyspark.sql import DataFrame

from leakgauge.counts.defenses import defenses_for
from leakgauge.counts.publishing import Accountant, Publisher, release_warnings
from leakgauge.counts.recover import caveats, inputs
from leakgauge.counts.recover.attacking import CountAttacker
from leakgauge.counts.recover.estimates import save_estimates
from leakgauge.counts.recover.inputs import PushLog
from leakgauge.counts.recover.judging import RecoveryLevel, judge_levels
from leakgauge.counts.recover.releases import (
    SimulatedReleases,
    exact_counts_by_name,
    simulate_releases,
)
from leakgauge.counts.recover.repeats import defenses_to_repeat
from leakgauge.counts.recover.scoring import ScoredRelease, score_releases
from leakgauge.counts.recover.solving import refuse_if_too_large
from leakgauge.counts.recover.theory import TheoryPrediction, predict_threshold
from leakgauge.counts.settings import RecoverSettings
from leakgauge.counts.sweep import Published
from leakgauge.levels import BitFindings, bit_findings_fields
from leakgauge.runs.spark import shuffles_for
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.table import Table, doubts_of, other_warnings_of


@dataclass(frozen=True, kw_only=True)
class Recovery(BitFindings):
    """The findings of `recover`."""

    levels: Sequence[RecoveryLevel]
    decoder: str
    scored: bool  # whether the attacks were scored against the truth
    counts: dict[str, int]  # how many users, articles and pushes were read, matched and scored
    threshold: TheoryPrediction
    blocks: int  # into which the decoding was cut; 1 if each release fitted one task
    release: Published | None = None  # what --write-release wrote


def recover(
    pushes: Table,
    counts: Table | None,
    truth: Table | None,
    settings: RecoverSettings,
    estimates: Location | None,
    release: Location,
    workspace: Workspace,
) -> Recovery:
    """Attack the given counts or, without any, those that the truth gives under each defense.

    Each user's result is written to `estimates`, and any counts to publish to `release`.
    """
    settings.check_tables(counts is not None, truth is not None)
    push_rows = pushes.load(workspace)
    count_rows, truth_rows = (table.load(workspace) if table else None for table in (counts, truth))
    given_counts = count_rows.frame if count_rows else None
    # Each doubt is a warning that keeps the audit from passing.
    doubts = doubts_of(push_rows, count_rows, truth_rows)

    with shuffles_for(workspace.spark, push_rows.count):
        refuse_if_too_large(push_rows.frame, push_rows.count, given_counts, settings)
        log = inputs.number_log(push_rows.frame, push_rows.count, given_counts, workspace)
        users, bits, totals = log.pushes.users, None, dict(log.totals)
        if truth_rows:
            bits, unmatched = inputs.match_truth(log, truth_rows.frame, not counts, workspace)
            totals |= unmatched

        sensitivity = int(log.pushes.user_degrees.degrees.max())
        accountant = Accountant(sensitivity, settings.delta)
        releases = _releases_to_attack(log, given_counts, bits, accountant, settings, workspace)
        if given_counts is not None and bits is not None:
            doubts += _check_released_with(log, releases, bits, workspace)

        attacker = CountAttacker(log.pushes, settings, workspace)
        solution = attacker.attack(releases.table, releases.defenses, settings.engine, workspace)
        trials = score_releases(solution, releases, bits, users, settings.decoder, workspace)
        if estimates is not None:
            # These tables can name users who are in no published count.
            more_users = [push_rows.frame] if totals["articles_without_count"] else []
            if bits is not None:
                more_users.append(bits)
            workspace.stage(
                "save estimates",
                partial(save_estimates, solution, releases.defenses, log, more_users, estimates),
            )
        if bits is not None:
            trials += _further_trials(attacker, trials, releases.risk_deviation, bits)
            totals |= trials[0].scored_totals

    levels = judge_levels(trials, users, settings, has_truth=bits is not None)
    wrong_bits = levels[0].wrong_bits if counts else None
    doubts += caveats.doubts(totals, settings, levels[0].expected_errors, wrong_bits)
    if doubts:
        levels = [replace(level, trusted=False) for level in levels]

    written = None
    if settings.write_release:
        exact = partial(exact_counts_by_name, releases, log.articles, workspace)
        with shuffles_for(workspace.spark, log.pushes.articles):
            publisher = Publisher(accountant, users, release, workspace)
            written = publisher.publish(levels, settings.max_risk, exact)

    unconverged = [level.spec for level in levels if not level.converged]
    least_defended = min(levels, key=lambda level: level.cost or 0)
    return Recovery(
        **bit_findings_fields(levels),
        warnings=[
            *caveats.unconverged(settings.decoder, unconverged),
            *doubts,
            *release_warnings(written),
            *caveats.other_warnings(totals),
            *other_warnings_of(push_rows, count_rows, truth_rows),
        ],
        rare_value=trials[0].rare_value,
        decoder=settings.decoder,
        scored=bits is not None,
        counts=totals,
        threshold=predict_threshold(log, least_defended.estimated_rate),
        blocks=solution.blocks,
        release=written,
    )


def _releases_to_attack(
    log: PushLog,
    given_counts: DataFrame | None,
    bits: DataFrame | None,
    accountant: Accountant,
    settings: RecoverSettings,
    workspace: Workspace,
) -> SimulatedReleases:
    """The given counts, or else a simulated release for each level of --defense."""
    users = log.pushes.users
    if given_counts is not None:
        (described,) = defenses_for([settings.released_with], users, whole_rows=False)
        defense = accountant.calibrate(described)
        return SimulatedReleases(
            inputs.given_release(log, given_counts, defense), [defense], rmse=[None]
        )
    assert bits is not None
    named = defenses_for(settings.defense or ["none"], users)
    defenses = [accountant.calibrate(defense) for defense in named]
    return simulate_releases(log.pushes, bits, defenses, settings.seed, workspace)


def _check_released_with(
    log: PushLog, given: SimulatedReleases, bits: DataFrame, workspace: Workspace
) -> list[str]:
    """A doubt if the given counts are not as far from the true ones as their defense implies."""
    (defense,) = given.defenses
    if not defense.level:
        return []
    compare = partial(inputs.compare_with_truth, log, given.table, bits)
    comparison = workspace.stage("compare the counts with the truth", compare)
    return list(caveats.misdescribed(defense, log.pushes.users, comparison))


def _further_trials(
    attacker: CountAttacker,
    first_trials: Sequence[ScoredRelease],
    risk_deviation: float,
    bits: DataFrame,
) -> list[ScoredRelease]:
    """Draw new noise for the levels that need it, and attack and score those releases too."""
    pushes, settings = attacker.pushes, attacker.settings
    defenses = defenses_to_repeat(first_trials, risk_deviation, pushes, settings)
    if not defenses:
        return []
    workspace = attacker.workspace.part("further trials")
    releases = simulate_releases(pushes, bits, defenses, settings.seed + 1, workspace)
    # These releases are many, so they take the engine that suits their size, whatever --engine is.
    solution = attacker.attack(releases.table, defenses, "auto", workspace)
    return score_releases(solution, releases, bits, pushes.users, settings.decoder, workspace)
