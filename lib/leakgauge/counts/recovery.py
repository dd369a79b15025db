"""The audit of published counts: decode each release, and score that against the truth if given."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.counts import evolution, logs
from leakgauge.counts.bounds import ONE, UNRESOLVED, ZERO
from leakgauge.counts.decoders import Course
from leakgauge.counts.defenses import Defense, defenses_for
from leakgauge.counts.degrees import optimal_beta
from leakgauge.counts.releases import simulate_releases
from leakgauge.counts.settings import RecoverSettings
from leakgauge.counts.solving import Solution, refuse_early, solve
from leakgauge.errors import InputError
from leakgauge.levels import Judged, Level, worst_risk
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace, shuffles_for
from leakgauge.statistics import Estimate, gain_over_baseline, wilson
from leakgauge.tables.reader import Table

FEW_RARE_USERS = 30


@dataclass(frozen=True, kw_only=True)
class RecoveryLevel(Level):
    """Without the truth, the risk and accuracies are what the decoder itself expects."""

    accuracy: Estimate
    baseline: Estimate
    rare_recall: Estimate | None
    wrong_bits: int | None
    expected_errors: float
    certain_users: int
    estimated_rate: float
    sweeps: int
    converged: bool
    sweep_seconds: list[float]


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
class Recovery(Judged):
    levels: Sequence[RecoveryLevel]
    decoder: str
    scored: bool  # against the truth
    counts: dict[str, int]
    threshold: Threshold
    blocks: int


def recover(
    pushes: Table,
    counts: Table | None,
    truth: Table | None,
    settings: RecoverSettings,
    estimates: Location | None,
    workspace: Workspace,
) -> Recovery:
    """Decode the given counts, or those that the truth gives under each defense."""
    settings.check_tables(counts is not None, truth is not None)
    pushed, rows = pushes.load(workspace)
    published = counts.load(workspace)[0] if counts else None
    with shuffles_for(workspace.spark, rows):
        refuse_early(pushed, rows, published, settings)
        log = logs.number_log(pushed, rows, published, workspace)
        bits = (
            logs.match_truth(log, truth.load(workspace)[0], not counts, workspace)
            if truth
            else None
        )
        defenses = defenses_for(settings.defense or ["none"], log.pushes.users)
        costs: Sequence[float | None] = [None]
        if published is not None:
            defenses = defenses_for([settings.released_with], log.pushes.users, whole_rows=False)
            releases = logs.given_release(log, published, defenses[0])
        else:
            assert bits is not None
            releases, costs = simulate_releases(
                log.pushes, bits, defenses, settings.seed, workspace
            )

        solution = solve(log.pushes, releases, defenses, settings, workspace)
        if contradicted := solution.courses[0].contradictions:
            raise InputError(
                f"no bits give these counts: following them through contradicts {contradicted:,}, "
                "which a single wrong count can cause. If they are not exact, say how with "
                "--released-with (such as noise:0.5; in rounding, halves go up), and use bayes."
            )
        rates = [
            _rate(*pair, log.pushes.users) for pair in zip(defenses, solution.courses, strict=True)
        ]
        found = _conclude(solution, defenses, rates, log.pushes.users)
        tallied = workspace.stage("evaluate", lambda: _tally(found, bits))
        if estimates is not None:
            everyone = pushed.select("user") if log.counts["articles_without_count"] else None
            workspace.stage(
                "save estimates",
                lambda: _save(found, log.users, [everyone, bits], defenses, rates, estimates),
            )

    levels = [
        _level(
            defense,
            costs[case],
            rates[case],
            solution.courses[case],
            solution.sweep_seconds[case],
            tallied["cases"][case],
            settings.decoder,
            bits is not None,
        )
        for case, defense in enumerate(defenses)
    ]
    totals = log.counts | tallied["counts"]
    least_defended = min(levels, key=lambda level: level.cost or 0)
    return Recovery(
        risk=worst_risk(levels),
        trusted=all(level.trusted for level in levels),
        warnings=list(_warnings(levels, totals, settings.decoder, bits is not None)),
        levels=levels,
        decoder=settings.decoder,
        scored=bits is not None,
        counts=totals,
        threshold=_threshold(log, least_defended.estimated_rate),
        blocks=solution.blocks,
    )


def _rate(defense: Defense, course: Course, users: int) -> float:
    return min(1.0, course.rate * users / defense.level) if defense.is_fixed_sample else course.rate


def _by_case(values: Sequence[object]) -> Column:
    return F.get(F.lit(list(values)), F.col("case"))


def _conclude(
    solution: Solution, defenses: Sequence[Defense], rates: Sequence[float], users: int
) -> DataFrame:
    """From what was decoded to each user's own bit, which a fixed sample may have left out."""
    chance, state = F.col("probability"), F.col("state")
    hidden = [
        defense.hidden_ones(course.rate, users)
        for defense, course in zip(defenses, solution.courses, strict=True)
    ]
    unseen, is_open = _by_case(hidden), (chance == 0.5) & (state == UNRESOLVED)
    chance = F.when(is_open, 0.5).otherwise(chance + (1 - chance) * unseen)
    state = F.when((state == ZERO) & (unseen > 0), UNRESOLVED).otherwise(state)
    belief = F.when(is_open, _by_case(rates)).otherwise(chance)
    return solution.table.select(
        "case", "id", chance.alias("probability"), state.alias("state"), belief.alias("belief")
    )


def _tally(found: DataFrame, truth: DataFrame | None) -> Record:
    """For each case, the ones and zeros among the users guessed to be each."""
    counts = {}
    if truth is None:
        rows = found.withColumn("value", F.col("belief"))
    else:
        rows = found.join(truth.select("id", "value"), "id", "left")
        counts["users_without_pushes"] = truth.where("id is null").count()
    guess, one, belief = F.col("belief") > 0.5, F.col("value"), F.col("belief")

    def total(name: str, is_guessed: Column, term: Column) -> Column:
        return F.coalesce(F.sum(F.when(is_guessed, term.cast("double"))), F.lit(0.0)).alias(name)

    cases = rows.groupBy("case").agg(
        total("ones_found", guess, one),
        total("ones_missed", ~guess, one),
        total("zeros_found", ~guess, 1 - one),
        total("zeros_missed", guess, 1 - one),
        F.sum(F.least(belief, 1 - belief)).alias("expected_errors"),
        F.count_if(F.col("state") != UNRESOLVED).alias("certain"),
        F.count(one).alias("scored"),
        F.count_if((F.col("state") != UNRESOLVED) & (belief != one)).alias("denied"),
    )
    tallies = [row.asDict() for row in sorted(cases.collect())]
    if denied := tallies[0]["denied"]:
        raise InputError(
            f"the counts prove {denied:,} users' bits to be other than the truth says; give the "
            "truth that the counts were made from, and say how with --released-with"
        )
    if truth is not None:
        ones, scored = (
            round(tallies[0]["ones_found"] + tallies[0]["ones_missed"]),
            tallies[0]["scored"],
        )
        counts |= {"scored_users": scored, "users_with_rare_value": min(ones, scored - ones)}
    return {"cases": tallies, "counts": counts}


def _level(
    defense: Defense,
    cost: float | None,
    rate: float,
    course: Course,
    seconds: list[float],
    tally: Record,
    decoder: str,
    is_scored: bool,
) -> RecoveryLevel:
    ones, zeros = ([tally[f"{bit}_found"], tally[f"{bit}_missed"]] for bit in ("ones", "zeros"))
    rare, common = sorted([ones, zeros], key=sum)
    users = tally["scored"]
    risk = gain_over_baseline(common[0], rare[0], common[1], rare[1])
    # A decoder that is far more often wrong than it expects was given the wrong truth or defense.
    is_misled = cost is None and rare[1] + common[1] > 2 * tally["expected_errors"] + FEW_RARE_USERS
    is_sound = is_scored and decoder == "bayes" and course.converged and not is_misled
    return RecoveryLevel(
        defense=defense.kind,
        level=defense.level,
        cost=cost,
        risk=risk,
        trusted=is_sound and risk is not None,
        accuracy=wilson(min(1.0, (rare[0] + common[0]) / users), users),
        baseline=wilson(min(1.0, sum(common) / users), users),
        rare_recall=wilson(rare[0] / sum(rare), sum(rare)) if sum(rare) else None,
        wrong_bits=round(rare[1] + common[1]) if is_scored else None,
        expected_errors=tally["expected_errors"],
        certain_users=tally["certain"],
        estimated_rate=rate,
        sweeps=course.sweeps,
        converged=course.converged,
        sweep_seconds=seconds,
    )


def _save(
    found: DataFrame,
    users: DataFrame,
    others: Sequence[DataFrame | None],
    defenses: Sequence[Defense],
    rates: Sequence[float],
    location: Location,
) -> None:
    """Write each user's estimate. One who is in no published count keeps the base rate."""
    chance, state = F.col("probability"), F.col("state")
    status = (
        F.when(state == ONE, "certain 1")
        .when(state == ZERO, "certain 0")
        .when(chance > 0.5, "likely 1")
        .when(chance < 0.5, "likely 0")
        .otherwise("unresolved")
    )
    rows = found.join(users, "id", "inner").select("case", "user", chance, status.alias("status"))
    if tables := [table.select("user") for table in others if table is not None]:
        absent = tables[0].union(tables[-1]).join(users, "user", "left_anti").distinct()
        case = F.explode(F.sequence(F.lit(0), F.lit(len(defenses) - 1))).alias("case")
        each = absent.select(case, "user")
        rows = rows.union(each.select("case", "user", _by_case(rates), F.lit("unresolved")))
    location.write_table(
        rows.select(
            _by_case([defense.kind for defense in defenses]).alias("defense"),
            _by_case([defense.level for defense in defenses]).alias("level"),
            "user",
            "probability",
            "status",
        )
    )


def _threshold(log: logs.Log, rate: float) -> Threshold:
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


def _warnings(
    levels: Sequence[RecoveryLevel], counts: dict[str, int], decoder: str, is_scored: bool
) -> Iterator[str]:
    if not is_scored:
        yield (
            "Without --truth the figures are the decoder's own expectation, which can fail a gate "
            "but not pass one."
        )
    elif not counts["users_with_rare_value"]:
        yield "All scored users have the same bit, so no attack can be judged against guessing."
    elif counts["users_with_rare_value"] < FEW_RARE_USERS:
        yield (
            f"Only {counts['users_with_rare_value']} users have the rarer value, so the intervals "
            "are wide."
        )
    if restless := [level.spec for level in levels if not level.converged]:
        yield (
            f"{decoder} did not converge under {', '.join(restless)}, so a low risk there means "
            "nothing. Raise --max-sweeps, and check how the counts were made."
        )
    if decoder != "bayes":
        yield f"Only bayes can pass a gate: it succeeds where {decoder} fails, and under defenses."
    elif is_scored and levels[0].risk and levels[0].converged and not levels[0].trusted:
        yield (
            "bayes is wrong far more often than it expects. Check that the truth and "
            "--released-with are those that the counts were made with."
        )
    if is_scored and (unscored := counts["users"] - counts["scored_users"]):
        yield f"{unscored:,} users of the pushes are not in the truth, and were not scored."
    if absent := counts.get("users_without_pushes"):
        yield (
            f"{absent:,} users of the truth are in no published count. They are left out of the "
            "risk, which they would dilute."
        )
    if silent := counts["articles_without_count"]:
        yield f"{silent:,} articles have no count, and were taken as unpublished."
