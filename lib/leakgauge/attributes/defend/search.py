"""Finding a remedy for a graph: which levels to try, which to choose, and what to write."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.attributes.defend.defended import among_friends
from leakgauge.attributes.defend.remedies import REMEDIES
from leakgauge.attributes.defend.trials import RemedyLevel, Trials
from leakgauge.attributes.scoring.judging import Coverage
from leakgauge.attributes.settings import DefendSettings
from leakgauge.attributes.setups import Source, load
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Entries, names_at
from leakgauge.graph.generator import SCHEMAS
from leakgauge.graph.network import Graph, describe_engine
from leakgauge.levels import Judged, passing
from leakgauge.risk.candidates import Group
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.statistics import Estimate
from leakgauge.tables.schema import quoted
from leakgauge.tables.table import Table

LEAST_TRAINING_USERS = 20  # that a level leaves, unless the user names it


@dataclass(frozen=True)
class Defended:
    """One attribute, under the remedy that was chosen for all."""

    risk: Estimate | None
    trusted: bool
    undefended_risk: Estimate | None
    not_covered: Coverage
    counts: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class DefenseSearch(Judged):
    """The risk is that of `remedy`: the cheapest that passes, or else the one that leaves least."""

    levels: Sequence[RemedyLevel]
    risks: dict[str, Estimate | None]
    headline: Group | None
    remedy: str
    undefended_risk: Estimate | None
    written: str | None  # the remedy whose tables were written
    counts: dict[str, int]
    engine: dict[str, Any]
    attributes: dict[str, Defended]  # each one's own, if there are several


def try_remedies(
    source: Source,
    targets: Table | None,
    settings: DefendSettings,
    out: Location,
    workspace: Workspace,
) -> DefenseSearch:
    """Save `trials` in `out`, and if asked the defended `edges`, `behaviors` and `attributes`."""
    loaded = load(source, targets, settings, workspace)
    trials = Trials(loaded, settings)
    usable = [
        pair for pair in settings.remedies if all(map(trials.sizes.get, REMEDIES[pair[0]].tables))
    ]
    if settings.defense and (useless := set(settings.remedies) - set(usable)):
        kind = min(kind for kind, _ in useless)
        raise InputError(f"the defense {kind} changes a table that this graph lacks")

    found = {"none": trials.undefended()}
    for kind, share in usable:
        tried = (
            [trials.run(kind, share)] if share else _explore(kind, found["none"], trials, settings)
        )
        found |= {level.spec: level for level in tried}
    levels = list(found.values())
    best, is_written = _choose(levels, settings)
    if is_written:
        _write_tables(best, trials, loaded.graph, settings.attributes, out)
    (out / "trials").write_rows(pd.DataFrame([_row(level, levels[0]) for level in levels]))
    each = {
        name: Defended(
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
        warnings=[*loaded.warnings, *trials.warnings, *_on_tables(is_written, settings)],
        levels=levels,
        remedy=best.spec,
        undefended_risk=levels[0].risk,
        written=best.spec if is_written else None,
        counts=trials.counts[best.attribute or settings.attributes[0]],
        engine=describe_engine(loaded.engine_name, loaded.engine, loaded.graph.links.shape),
        attributes=each if len(each) > 1 else {},
    )


def _explore(
    kind: str, undefended: RemedyLevel, trials: Trials, settings: DefendSettings
) -> list[RemedyLevel]:
    """A remedy's usual levels or, under a gate, those met in a search for the lightest to pass."""
    remedy, limit = REMEDIES[kind], settings.max_risk
    shares = remedy.usual if limit is None else remedy.ladder
    if "disclosures" in remedy.tables:
        users = min(max(own.split.training.users for own in case.rounds) for case in trials.cases)
        most = 1 - LEAST_TRAINING_USERS / users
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
    return min(levels, key=lambda level: level.risk.estimate if level.risk else 2), False


def _row(level: RemedyLevel, undefended: RemedyLevel) -> Record:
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
    level: RemedyLevel, trials: Trials, graph: Graph, audited: Sequence[str], out: Location
) -> None:
    """Write the tables that remedies change, so no other attribute and no target's own value.

    Rows are in the order of their ids, which does not tell decoys from the rest.
    """

    is_directed = graph.links.follows is not None

    def edges(own: Entries, users: pa.Table, everyone: list[pa.Table]) -> Iterator[pa.Table]:
        once = own if is_directed else own[own.ids < own.columns]
        ends = [users["user"].take(once.rows), names_at(everyone, once.columns)]
        yield pa.table(ends, schema=SCHEMAS["edges"])

    def behaviors(own: Entries, users: pa.Table, items: list[pa.Table]) -> Iterator[pa.Table]:
        columns = [users["user"].take(own.rows), names_at(items, own.columns), own.amounts]
        yield pa.table(columns, SCHEMAS["behaviors"].names).cast(floats)

    def attributes(own: Entries, users: pa.Table, rows: pa.Table) -> Iterator[pa.Table]:
        rows = rows.filter(pc.field("attribute").isin(list(audited)) & pc.field("id").isin(own.ids))
        names = users["user"].take(rows["id"].to_numpy() - own.span.start)
        yield pa.table([names, rows["attribute"], rows["value"]], schema=SCHEMAS["attributes"])

    floats = SCHEMAS["behaviors"].set(2, pa.field("value", pa.float32()))
    outputs = {
        "edges": ("edges", edges, graph.users.whole(), SCHEMAS["edges"]),
        "behaviors": ("behaviors", behaviors, graph.items.whole(), floats),
        "attributes": ("disclosures", attributes, graph.attributes, SCHEMAS["attributes"]),
    }
    trials.rank(level.defense)
    with trials.engine.stage("write tables") as stage:
        tables = trials.tables(stage, level.defense, level.level)
        if graph.links.follows:
            tables["edges"] = stage.map(among_friends, graph.links.follows, tables["edges"])
        for name, (table, rows, names, schema) in outputs.items():
            if trials.sizes[table]:
                stage.save(
                    rows, tables[table], graph.users, names, schema=schema, location=out / name
                )


def _on_tables(is_written: bool, settings: DefendSettings) -> Iterator[str]:
    if settings.write_tables and not is_written:
        yield "No remedy passes, so no tables were written."
    elif settings.write_tables:
        yield (
            f"The written tables are those that were audited. They lack the values of "
            f"{quoted(settings.attributes)} for any targets or held-out users, and putting those "
            "back gives an attacker more to go on. They also lack all other attributes, which the "
            "audit took to be published unless --withheld names them."
        )
