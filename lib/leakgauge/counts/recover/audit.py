"""The audit of published counts: decode each release, and score that against the truth if given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil

from pyspark.sql import DataFrame

from leakgauge.counts.defenses.defense import Defense, defenses_for
from leakgauge.counts.defenses.privacy import Accountant
from leakgauge.counts.defenses.publishing import Published, Publisher, release_warnings
from leakgauge.counts.designs.degrees import optimal_beta
from leakgauge.counts.recover import caveats, differences, inputs, scoring
from leakgauge.counts.recover.judging import Case, RecoveryLevel, judge_level, rare_value_of
from leakgauge.counts.recover.releases import named_parts, simulate_releases
from leakgauge.counts.recover.solving import Pushes, Solution, refuse_early, solve
from leakgauge.counts.settings import RecoverSettings
from leakgauge.counts.thresholds import evolution
from leakgauge.errors import InputError
from leakgauge.levels import JudgedBits, over_levels
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace, shuffles_for
from leakgauge.tables.table import Table, doubts_of, notes_of

# A simulated release is drawn again until the luck of its noise is this small, within limits.
TOLERABLE_LUCK = 0.02
LEAST_DRAWS, MOST_DRAWS = 5, 30
MOST_DRAWN_PUSHES = 200_000_000  # over all levels
PLAIN_LEAK = 0.5  # an average risk that no luck explains


@dataclass(frozen=True)
class Threshold:
    """Density evolution for `bounds` on exact counts, with the design's own degrees."""

    rate: float
    beta: float
    threshold_rate: float
    threshold_beta: float  # had the articles near-equal sizes
    optimal_beta: float
    unresolved_share: float
    recoverable: bool


@dataclass(frozen=True, kw_only=True)
class Recovery(JudgedBits):
    levels: Sequence[RecoveryLevel]
    decoder: str
    scored: bool  # against the truth
    counts: dict[str, int]
    threshold: Threshold
    blocks: int
    release: Published | None = None


def recover(
    pushes: Table,
    counts: Table | None,
    truth: Table | None,
    settings: RecoverSettings,
    estimates: Location | None,
    release: Location,
    workspace: Workspace,
) -> Recovery:
    """Decode the given counts, or those that the truth gives under each defense."""
    settings.check_tables(counts is not None, truth is not None)
    of_pushes = pushes.load(workspace)
    of_counts, of_truth = (table.load(workspace) if table else None for table in (counts, truth))
    pushed, rows = of_pushes.frame, of_pushes.count
    published = of_counts.frame if of_counts else None
    with shuffles_for(workspace.spark, rows):
        refuse_early(pushed, rows, published, settings)
        log = inputs.number_log(pushed, rows, published, workspace)
        users, bits, totals = log.pushes.users, None, dict(log.counts)
        if of_truth:
            bits, matched = inputs.match_truth(log, of_truth.frame, not counts, workspace)
            totals |= matched
        doubts, luck = doubts_of(of_pushes, of_counts, of_truth), 0.0
        costs: Sequence[float | None] = [None]
        accountant = Accountant(int(log.pushes.user_degrees.degrees[-1]), settings.delta)
        if published is not None:
            named = defenses_for([settings.released_with], users, whole_rows=False)
            defenses = [accountant.calibrate(named[0])]
            releases = inputs.given_release(log, published, defenses[0])
            if bits is not None and defenses[0].level:
                compare = partial(inputs.compare_with_truth, log, releases, bits)
                doubts += caveats.misdescribed(
                    defenses[0], users, workspace.stage("compare", compare)
                )
        else:
            assert bits is not None
            named = defenses_for(settings.defense or ["none"], users)
            defenses = [accountant.calibrate(defense) for defense in named]
            made = simulate_releases(log.pushes, bits, defenses, settings.seed, workspace)
            releases, costs, luck = made.table, made.rmse, made.luck

        solution = solve(log.pushes, releases, defenses, settings, workspace)
        if contradicted := solution.courses[0].contradictions:
            raise InputError(
                f"no bits give these counts: following them through contradicts {contradicted:,}, "
                "which a single wrong count can cause. If they are not exact, say how with "
                "--released-with (such as noise:0.5; in rounding, halves go up), and use bayes."
            )
        pairs = None
        if settings.decoder == "bayes":
            pairs = differences.find_pairs(log.pushes, workspace)
        if pairs is not None:
            solution = differences.use_pairs(solution, pairs, releases, defenses, log.pushes)
        found = scoring.conclude(solution, defenses, users)
        cases = _score(found, solution, defenses, costs, bits, settings.decoder, workspace)
        if estimates is not None:
            everyone = pushed.select("user") if log.counts["articles_without_count"] else None
            rates = [scoring.true_rate(case.defense, case.course, users) for case in cases]
            save = partial(scoring.save_estimates, found, log.users, [everyone, bits])
            workspace.stage("save estimates", partial(save, defenses, rates, estimates))
        if bits is not None and (again := _to_draw_again(cases, luck, log.pushes, settings)):
            cases += _draw_again(
                log.pushes, pairs, bits, again, settings, workspace.within("again")
            )

    ones, zeros = cases[0].sums["ones"], cases[0].sums["zeros"]
    if bits is not None:
        totals |= {
            "scored_users": round(ones + zeros),
            "users_with_rare_value": round(min(ones, zeros)),
        }
    trials: dict[Defense, list[Case]] = {defense: [] for defense in defenses}
    for case in cases:
        trials[case.defense].append(case)
    levels = [judge_level(own, users, settings, bits is not None) for own in trials.values()]
    doubts += caveats.doubts(
        totals, settings, levels[0].expected_errors, levels[0].wrong_bits if counts else None
    )
    levels = [replace(level, trusted=level.trusted and not doubts) for level in levels]
    restless = [level.spec for level in levels if not level.converged]
    least_defended = min(levels, key=lambda level: level.cost or 0)
    written = None
    if settings.write_release:
        exact = partial(named_parts, made.exact, log.articles, workspace)
        with shuffles_for(workspace.spark, log.pushes.articles):
            publisher = Publisher(accountant, users, release, workspace)
            written = publisher.publish(levels, settings.max_risk, exact)
    return Recovery(
        **over_levels(levels),
        warnings=[
            *caveats.unconverged(settings.decoder, restless),
            *doubts,
            *caveats.remarks(totals),
            *release_warnings(written),
            *notes_of(of_pushes, of_counts, of_truth),
        ],
        rare_value=rare_value_of(cases[0]),
        decoder=settings.decoder,
        scored=bits is not None,
        counts=totals,
        threshold=_threshold(log, least_defended.estimated_rate),
        blocks=solution.blocks,
        release=written,
    )


def _score(
    found: DataFrame,
    solution: Solution,
    defenses: Sequence[Defense],
    costs: Sequence[float | None],
    bits: DataFrame | None,
    decoder: str,
    workspace: Workspace,
) -> list[Case]:
    tally = partial(scoring.tally_cases, found, bits, decoder, len(defenses))
    sums = workspace.stage("evaluate", tally)["cases"]
    parts = zip(defenses, costs, solution.courses, solution.sweep_seconds, sums, strict=True)
    return [Case(*own) for own in parts]


def _to_draw_again(
    cases: Sequence[Case], luck: float, pushes: Pushes, settings: RecoverSettings
) -> list[Defense]:
    """Each defense with noise of its own, once for each further trial that it needs."""
    drawn = [case for case in cases if case.defense.draws_noise(pushes.users)]
    if settings.trials:
        return [case.defense for case in drawn] * (settings.trials - 1)
    if luck <= TOLERABLE_LUCK:
        return []
    average = replace(settings, risk=("average",), protect=())
    risks = {case.defense: judge_level([case], pushes.users, average, True).risk for case in drawn}
    unsure = [defense for defense, risk in risks.items() if risk and risk.low < PLAIN_LEAK]
    affordable = MOST_DRAWN_PUSHES // (pushes.count * max(1, len(unsure)))
    trials = min(ceil((luck / TOLERABLE_LUCK) ** 2), MOST_DRAWS, affordable)
    return unsure * (max(LEAST_DRAWS, trials) - 1)


def _draw_again(
    pushes: Pushes,
    pairs: differences.Pairs | None,
    bits: DataFrame,
    defenses: Sequence[Defense],
    settings: RecoverSettings,
    workspace: Workspace,
) -> list[Case]:
    """On whichever engine suits the size, as these releases are many."""
    made = simulate_releases(pushes, bits, defenses, settings.seed + 1, workspace)
    solution = solve(pushes, made.table, defenses, replace(settings, engine="auto"), workspace)
    if pairs is not None:
        solution = differences.use_pairs(solution, pairs, made.table, defenses, pushes)
    found = scoring.conclude(solution, defenses, pushes.users)
    return _score(found, solution, defenses, made.rmse, bits, settings.decoder, workspace)


def _threshold(log: inputs.Log, rate: float) -> Threshold:
    users, articles = log.pushes.user_degrees, log.article_degrees
    inner = min(max(rate, 1e-9), 1 - 1e-9)
    return Threshold(
        rate,
        log.pushes.articles / log.pushes.users,
        evolution.threshold_rate(users, articles),
        evolution.threshold_beta(users, inner),
        optimal_beta(rate),
        evolution.unresolved_share(users, articles, inner),
        evolution.recovers(users, articles, inner),
    )
