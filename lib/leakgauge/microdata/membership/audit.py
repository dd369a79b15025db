"""The audit of statistics about a table: whether they show who is in it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
import pandas as pd

from leakgauge.counts.defenses.defense import Defense, defenses_for
from leakgauge.counts.defenses.privacy import Accountant
from leakgauge.errors import InputError
from leakgauge.levels import CountLevel, Judged, unconverged_warning, worst_risk
from leakgauge.microdata.crosstabs.members import CellTracing, OwnCounts
from leakgauge.microdata.frames import Cells, collect_classes, load_cells
from leakgauge.microdata.groupings import find_groupings
from leakgauge.microdata.membership.attacks import Counts, learn_pattern
from leakgauge.microdata.membership.trials import SURE_PATTERN, Tracing, roc_rates
from leakgauge.microdata.patterns import PATTERN_DRAWS
from leakgauge.microdata.predicates import Predicates, hash_inputs
from leakgauge.microdata.settings import MAX_CLASSES, MembershipSettings, column_name, names_of
from leakgauge.runs.storage import Location
from leakgauge.runs.tasks.mapping import run_tasks
from leakgauge.runs.workspace import Record, Workspace, shuffles_for
from leakgauge.statistics import Estimate, change, over_trials, share_over_trials, strongest, wilson
from leakgauge.tables.checks import refuse_rows
from leakgauge.tables.table import Table, doubts_of, notes_of

MAX_MEMBERS = 100_000
MAX_LEVELS = 100
MOST_CELLS = 5_000  # of one grouping
MOST_SUMS = 20_000_000  # classes times releases, which a task holds
NOMINAL_ATTACKS = ("inner-product", "likelihood-ratio")  # that aim at --fpr


@dataclass(frozen=True)
class Rates:
    """One attack at one number of queries. Calibrated rates have the threshold set on half of the
    non-members, and the false positives counted on the other half."""

    attack: str
    queries: int
    tpr: Estimate
    fpr: Estimate
    calibrated_tpr: Estimate
    calibrated_fpr: Estimate
    breaks_nominal_fpr: bool
    risk: Estimate


def _gap(trials: pd.DataFrame, members: int) -> Estimate:
    """True- less false-positive rate. The two can rise and fall together from trial to trial."""
    accused = np.average(trials.fpr, weights=trials.non_members)
    pooled = change(
        wilson(float(trials.tpr.mean()), members * len(trials)),
        wilson(float(accused), float(trials.non_members.sum())),
    )
    gap = over_trials(pooled, trials.tpr - trials.fpr)
    return Estimate(*(min(1.0, max(0.0, end)) for end in (gap.estimate, gap.low, gap.high)))


@dataclass(frozen=True, kw_only=True)
class MembershipLevel(CountLevel):
    cost: float
    rates: list[Rates]
    even_odds_risk: Estimate  # of an attacker who accuses whoever is likelier in than out
    roc: dict[
        str, list[float]
    ]  # each attack's true-positive rates at `roc_fprs`, with most queries
    certain: int | None = None  # members whom the holder's own counts prove to be such


@dataclass(frozen=True, kw_only=True)
class Membership(Judged):
    levels: Sequence[MembershipLevel]
    members: int
    non_members: int
    look_alikes: int  # non-members who share all public columns with a member
    nominal_fpr: float
    roc_fprs: list[float]
    own_queries: bool = False
    predicates: Predicates | None = None


def trace_members(
    table: Table,
    population: Table,
    conditions: Sequence[str] | None,
    settings: MembershipSettings,
    trials: Location,
    workspace: Workspace,
) -> Membership:
    """Run every trial as a Spark task, and save a row for each attack and number of queries."""
    inside, everyone = load_cells([table, population], workspace)
    if inside.rows > MAX_MEMBERS:
        raise InputError(
            f"the table has {inside.rows:,} rows, past the limit of {MAX_MEMBERS:,} members"
        )
    defenses = defenses_for(settings.defense or ["none"], inside.rows)
    if len(defenses) > MAX_LEVELS:
        raise InputError(f"{len(defenses):,} levels of defense are past the limit of {MAX_LEVELS}")
    with shuffles_for(workspace.spark, everyone.rows):
        classes = _part(inside, everyone, settings)
    members, others = (classes.pop(name).to_numpy(np.int64) for name in ("members", "others"))
    if others.sum() < 2:
        raise InputError("the population has no non-members to measure false positives on")

    fpr = settings.fpr or 1 / (10 * inside.rows)
    people, doubts = members + others, doubts_of(inside.saved, everyone.saved)
    own, predicates = None, None
    if settings.crosstab or conditions is not None:
        own = OwnCounts.of(workspace.spark, classes, everyone.numbers, people, conditions, settings)
        if not own.is_published.any():
            raise InputError(
                "every predicate matches nobody or everybody; there is nothing to audit"
            )
        if predicates := own.predicates:
            doubts += predicates.doubts()
    # Queries that others will choose may all tell two people apart.
    accountant = Accountant(own.sensitivity if own else max(settings.queries), settings.delta)
    defenses = [accountant.calibrate(defense) for defense in defenses]

    def run() -> Record:
        if own:
            work = CellTracing(own, members, others, fpr, settings.seed)
            items = _releases(defenses, inside.rows, settings.trials)
            return {"rows": run_tasks(workspace.spark, work, items)}
        tracing = _at_random(classes, everyone.numbers, members, others, defenses, fpr, settings)
        return {"rows": run_tasks(workspace.spark, tracing, range(settings.trials))}

    found = workspace.stage("run trials", run)
    rows = pd.DataFrame([row for trial in found["rows"] for row in trial])
    trials.write_rows(rows.drop(columns="roc"))
    levels = [
        _level(part, inside.rows, fpr, not doubts, accountant)
        for _, part in rows.groupby(["defense", "level"], sort=False)
    ]
    if restless := [level.spec for level in levels if not (level.trusted or doubts)]:
        doubts.append(unconverged_warning(", ".join(restless)))
    look_alikes = int(others @ (members > 0))
    return Membership(
        risk=worst_risk(levels),
        trusted=not doubts,
        warnings=[
            *doubts,
            *_warnings(levels, int(others.sum()), look_alikes, fpr),
            *notes_of(inside.saved, everyone.saved),
        ],
        levels=levels,
        members=inside.rows,
        non_members=int(others.sum()),
        look_alikes=look_alikes,
        nominal_fpr=fpr,
        roc_fprs=roc_rates(int(others.sum())),
        own_queries=own is not None,
        predicates=predicates,
    )


def _releases(
    defenses: Sequence[Defense], members: int, trials: int
) -> list[tuple[Defense, Sequence[int]]]:
    """Each release to attack, with the trials that it serves."""
    found: list[tuple[Defense, Sequence[int]]] = []
    for defense in defenses:
        if defense.draws_noise(members):
            found += [(defense, [trial]) for trial in range(trials)]
        else:
            found.append((defense, range(trials)))
    return found


def _at_random(
    classes: pd.DataFrame,
    numbers: frozenset[str],
    members: Counts,
    others: Counts,
    defenses: Sequence[Defense],
    fpr: float,
    settings: MembershipSettings,
) -> Tracing:
    people, draws = members + others, 1
    groupings = find_groupings(classes, numbers, people, MOST_CELLS)
    if learn_pattern(groupings, people, int(members.sum()), members * 1.0, 0).chance > SURE_PATTERN:
        draws = min(PATTERN_DRAWS, ceil(MOST_SUMS / len(classes) / len(defenses)))
    inputs = hash_inputs(classes, settings)
    return Tracing(inputs, members, others, defenses, draws, groupings, fpr, settings)


def _part(inside: Cells, everyone: Cells, settings: MembershipSettings) -> pd.DataFrame:
    """Each distinct public row, with its numbers of `members` and `others`."""
    public, population = names_of(settings.public), everyone.frame
    if settings.id:
        person = column_name(settings.id)
        for cells, what in [(inside, "table"), (everyone, "population")]:
            repeated = cells.frame.groupBy(person).count().where("count > 1").select(person)
            refuse_rows(repeated, f"ids are repeated in the {what}", "Give each person one row.")
        strangers = inside.frame.join(population, person, "left_anti").select(person)
        refuse_rows(strangers, "members are not in the population", "It must include them.")
        population = population.join(inside.frame, person, "left_anti").unionByName(inside.frame)
    classes = collect_classes(population, public, MAX_CLASSES, "the population").merge(
        collect_classes(inside.frame, public, MAX_CLASSES, "the table").rename(
            columns={"count": "members"}
        ),
        how="outer",
    )
    classes = classes.fillna(0).assign(others=lambda rows: rows["count"] - rows.members)
    if lacking := -int(classes.others.clip(upper=0).sum()):
        raise InputError(
            f"{lacking:,} of the {inside.rows:,} members have no matching row in the population. "
            "It must include the members, with their public columns written alike."
        )
    return classes.drop(columns="count")


def _level(
    rows: pd.DataFrame, members: int, nominal: float, trusted: bool, accountant: Accountant
) -> MembershipLevel:
    rates = []
    for (attack, queries), trials in rows.groupby(["attack", "queries"]):
        shares = {}
        for prefix in ("", "calibrated_"):
            for rate, people in [("tpr", members), ("fpr", trials[f"{prefix}non_members"])]:
                shares[prefix + rate] = share_over_trials(
                    np.round(trials[prefix + rate] * people, 6), people
                )
        breaks = attack in NOMINAL_ATTACKS and shares["fpr"].low > nominal
        rates.append(
            Rates(
                attack,
                int(queries),
                **shares,
                breaks_nominal_fpr=breaks,
                risk=_gap(trials, members),
            )
        )
    rates.sort(key=lambda own: own.attack not in NOMINAL_ATTACKS)
    curves = rows.dropna(subset="roc").groupby("attack").roc
    most = rows[rows.queries == rows.queries.max()]
    risks = [rate.risk for rate in rates]
    bold = [own for own in rates if own.attack == "even-odds"]
    kind, level, is_own = rows.defense.iloc[0], float(rows.level.iloc[0]), "certain" in rows
    return MembershipLevel(
        defense=kind,
        level=level,
        **accountant.figures(kind, level),
        certain=int(rows.certain.max()) if is_own else None,
        cost=float(most.rmse.mean()),
        risk=replace(strongest(risks), low=max(risk.low for risk in risks)),
        even_odds_risk=bold[-1].risk,
        trusted=trusted and (not is_own or bool(rows.converged.all())),
        rates=rates,
        roc={str(attack): np.mean(list(roc), axis=0).tolist() for attack, roc in curves},
    )


def _warnings(
    levels: Sequence[MembershipLevel], others: int, look_alikes: int, nominal: float
) -> Iterator[str]:
    broken = [(rate, level) for level in levels for rate in level.rates if rate.breaks_nominal_fpr]
    if broken:
        rate, level = max(broken, key=lambda pair: pair[0].fpr.estimate)
        yield (
            f"The measured false-positive rate breaks the nominal {nominal:.2g} in {len(broken)} "
            f"settings, by up to {rate.fpr.estimate / nominal:.1f} times ({rate.attack}, "
            f"{level.spec}, {rate.queries:,} queries). {look_alikes:,} non-members share all "
            "their public columns with a member."
        )
    if others // 2 * nominal < 1:
        yield (
            f"{others:,} non-members are too few to set a threshold for a rate of {nominal:.2g}; "
            "give a larger population or raise --fpr."
        )
    for level in levels:
        if level.risk and level.risk.low == 0:
            yield f"No attack clearly beats chance under {level.spec}. With more queries, one may."
