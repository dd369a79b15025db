"""Finding a remedy for a graph: which levels to try, which to choose, and what to write."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.attributes.caveats import ordered_warnings
from leakgauge.attributes.defend.defended import among_friends
from leakgauge.attributes.defend.remedies import REMEDIES
from leakgauge.attributes.defend.trials import RemedyLevel, RemedyTrials
from leakgauge.attributes.labels.roles import Roles
from leakgauge.attributes.loading import GraphSource, load
from leakgauge.attributes.scoring.judging import NotCovered
from leakgauge.attributes.settings import DefendSettings
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Entries, names_at
from leakgauge.graph.generate import SCHEMAS
from leakgauge.graph.network import Graph, describe_engine
from leakgauge.levels import AuditFindings, passing
from leakgauge.risk.assessment import Group
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.statistics import Estimate
from leakgauge.tables.schema import quoted
from leakgauge.tables.table import Table

MIN_TRAINING_USERS = 20  # that a level must leave, unless the user names its share


@dataclass(frozen=True)
class DefendedAttribute:
    """One attribute, under the remedy that was chosen for all."""

    risk: Estimate | None
    trusted: bool
    undefended_risk: Estimate | None
    not_covered: NotCovered
    counts: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class DefenseSearch(AuditFindings):
    """What `defend` found. Its fields are the keys of summary.json.

    The risk is that of `remedy`: the cheapest level that passes, or else the one with least risk.
    """

    levels: Sequence[RemedyLevel]
    risks: dict[str, Estimate | None]
    headline: Group | None
    remedy: str
    undefended_risk: Estimate | None
    written: str | None  # the remedy whose tables were written
    counts: dict[str, int]
    engine: dict[str, Any]
    attributes: dict[str, DefendedAttribute]  # by name, if there are several


def try_remedies(
    source: GraphSource,
    targets: Table | None,
    settings: DefendSettings,
    out: Location,
    workspace: Workspace,
) -> DefenseSearch:
    """Save `trials` in `out`, and if asked the defended `edges`, `behaviors` and `attributes`."""
    loaded = load(source, targets, settings, workspace)
    trials = RemedyTrials(loaded, settings)
    usable = [
        (kind, share)
        for kind, share in settings.remedies
        if all(trials.sizes[table] for table in REMEDIES[kind].tables)
    ]
    if settings.defense and (useless := set(settings.remedies) - set(usable)):
        kind = min(kind for kind, _ in useless)
        raise InputError(f"the defense {kind} changes a table that this graph lacks")

    found = {"none": trials.undefended()}
    for kind, share in usable:
        tried = (
            [trials.run(kind, share)]
            if share
            else _levels_to_try(kind, found["none"], trials, settings)
        )
        found |= {level.spec: level for level in tried}
    levels = list(found.values())
    best, is_written = _choose(levels, settings)
    if is_written:
        _write_tables(best, trials, loaded.graph, settings.attribute, out)
    (out / "trials").write_rows(pd.DataFrame([_trial_row(level, levels[0]) for level in levels]))
    by_attribute = {
        name: DefendedAttribute(
            risk, best.trusted, levels[0].attribute_risks[name], best.not_covered[name], counts
        )
        for (name, risk), counts in zip(
            best.attribute_risks.items(), trials.counts.values(), strict=True
        )
    }
    return DefenseSearch(
        risk=best.risk,
        risks=best.risks,
        headline=best.headline,
        trusted=best.trusted,
        warnings=ordered_warnings(
            loaded,
            trials.judgements,
            more=[*trials.warnings.values(), *_warn_of_tables(is_written, settings)],
            more_doubts=[trials.warnings[best.spec]] if best.spec in trials.warnings else [],
        ),
        levels=levels,
        remedy=best.spec,
        undefended_risk=levels[0].risk,
        written=best.spec if is_written else None,
        counts=trials.counts[best.attribute or settings.attribute[0]],
        engine=describe_engine(loaded.engine_name, loaded.engine, loaded.graph.links.shape),
        attributes=by_attribute if len(by_attribute) > 1 else {},
    )


def _levels_to_try(
    kind: str, undefended: RemedyLevel, trials: RemedyTrials, settings: DefendSettings
) -> list[RemedyLevel]:
    """Audit a remedy's default levels or, with --max-risk, search for the lightest that passes.

    The search tries the strongest level first, and bisects only if that passes.
    """
    remedy, limit = REMEDIES[kind], settings.max_risk
    shares = remedy.default_shares if limit is None else remedy.search_shares
    if "disclosures" in remedy.tables:
        users = min(max(each.split.training.users for each in plan.rounds) for plan in trials.plans)
        most = 1 - MIN_TRAINING_USERS / users
        shares = tuple(share for share in shares if share <= most)
    if limit is None:
        return [trials.run(kind, share) for share in shares]
    tried: list[RemedyLevel] = []

    def passes(share: float) -> bool:
        tried.append(trials.run(kind, share))
        return bool(passing(tried[-1:], limit))

    if not passing([undefended], limit):
        for top in reversed(range(len(shares))):
            if passes(shares[top]):
                bisect_left(shares[:top], True, key=passes)
                break
            # A level that was refused or did not converge says nothing of the lighter ones.
            if tried[-1].trusted or not undefended.trusted:
                break
    return sorted(tried, key=lambda level: level.level)


def _choose(levels: Sequence[RemedyLevel], settings: DefendSettings) -> tuple[RemedyLevel, bool]:
    """The remedy that the result is about, and whether to write its tables."""
    if settings.max_risk is None and settings.write_tables:
        if levels[-1].refused:
            raise InputError(f"{levels[-1].spec} could not be audited: {levels[-1].refused}")
        return levels[-1], True  # the only one
    if settings.max_risk is not None and (passed := passing(levels, settings.max_risk)):
        return passed[0], settings.write_tables
    # A level without a risk comes after any that has one, since no risk is above 1.
    return min(levels, key=lambda level: level.risk.estimate if level.risk else 2), False


def _trial_row(level: RemedyLevel, undefended: RemedyLevel) -> Record:
    """A level's row of the table `trials`."""
    risk, precision = level.risk, level.precision.get(level.strongest_method or "random")
    is_alike = level.attribute in (None, undefended.attribute)
    baseline = (undefended if is_alike else level).precision.get("random")
    return {
        "defense": level.defense,
        "level": level.level,
        "share_changed": level.cost,
        "changed_rows": level.changed_rows,
        "method": level.strongest_method,
        "precision": precision and precision.estimate,
        "baseline": baseline and baseline.estimate,
        "risk": risk and risk.estimate,
        "risk_low": risk and risk.low,
        "risk_high": risk and risk.high,
        "view": level.headline and level.headline.view,
        **(asdict(level.utility) if level.utility else {}),
    }


def _write_tables(
    level: RemedyLevel, trials: RemedyTrials, graph: Graph, audited: Sequence[str], out: Location
) -> None:
    """Write the tables as they were audited: with no other attribute, and no target's own value.

    With --folds, that leaves out the value of everyone who was a target in any fold.
    Rows are in the order of their ids, so the order does not tell decoys from real behaviors.
    """

    is_directed = graph.links.follows is not None

    def edges(entries: Entries, users: pa.Table, everyone: list[pa.Table]) -> Iterator[pa.Table]:
        once = entries if is_directed else entries[entries.ids < entries.columns]
        ends = [users["user"].take(once.rows), names_at(everyone, once.columns)]
        yield pa.table(ends, schema=SCHEMAS["edges"])

    def behaviors(entries: Entries, users: pa.Table, items: list[pa.Table]) -> Iterator[pa.Table]:
        columns = [
            users["user"].take(entries.rows),
            names_at(items, entries.columns),
            entries.weights_or_ones,
        ]
        yield pa.table(columns, SCHEMAS["behaviors"].names).cast(behaviors_schema)

    def never_a_target(entries: Entries, *rounds: Roles) -> Entries:
        return entries[~np.any([roles.is_target for roles in rounds], axis=0)[entries.rows]]

    def attributes(entries: Entries, users: pa.Table, rows: pa.Table) -> Iterator[pa.Table]:
        rows = rows.filter(
            pc.field("attribute").isin(list(audited)) & pc.field("id").isin(entries.ids)
        )
        names = users["user"].take(rows["id"].to_numpy() - entries.span.start)
        yield pa.table([names, rows["attribute"], rows["value"]], schema=SCHEMAS["attributes"])

    behaviors_schema = SCHEMAS["behaviors"].set(2, pa.field("value", pa.float32()))
    outputs = {
        "edges": ("edges", edges, graph.users.whole(), SCHEMAS["edges"]),
        "behaviors": ("behaviors", behaviors, graph.items.whole(), behaviors_schema),
        "attributes": ("disclosures", attributes, graph.attributes, SCHEMAS["attributes"]),
    }
    trials.rank(level.defense)
    with trials.engine.stage("write tables") as stage:
        tables = trials.tables(stage, level.defense, level.level)
        roles = (each.split.roles for plan in trials.plans for each in plan.categories)
        tables["disclosures"] = stage.map(never_a_target, tables["disclosures"], *roles)
        if graph.links.follows:
            tables["edges"] = stage.map(among_friends, graph.links.follows, tables["edges"])
        for name, (table, rows, names, schema) in outputs.items():
            if trials.sizes[table]:
                stage.save(
                    rows, tables[table], graph.users, names, schema=schema, location=out / name
                )


def _warn_of_tables(is_written: bool, settings: DefendSettings) -> Iterator[str]:
    if settings.write_tables and not is_written:
        yield "No remedy passes, so no tables were written."
    elif settings.write_tables:
        whom = "everyone whom --folds scored" if settings.folds else "the users who were scored"
        yield (
            "The written tables hold only what was audited. They lack "
            f"{quoted(settings.attribute)} for {whom}, and "
            "putting those values back gives an attacker more to go on. They also lack all other "
            "attributes, which the audit took to be published unless --withheld names them."
        )
