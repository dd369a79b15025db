"""Running `defend`: which levels to try, which to choose, and what to write."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.attributes.defend.page import page
from leakgauge.attributes.defend.remedies import REMEDIES
from leakgauge.attributes.defend.settings import DefendSettings
from leakgauge.attributes.defend.trials import (
    DefendedAttribute,
    DefendFindings,
    RemedyTrials,
)
from leakgauge.attributes.labels import Roles
from leakgauge.attributes.rounds import load, open_inputs
from leakgauge.attributes.settings import BASELINE
from leakgauge.caveats import Caveat, warning
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Entries, names_at
from leakgauge.graph.generate import SCHEMAS
from leakgauge.graph.network import Graph, describe_engine
from leakgauge.graph.published import promise
from leakgauge.levels import Level, passing
from leakgauge.outcome import Outcome, Run
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record
from leakgauge.sentences import quoted

MIN_TRAINING_USERS = 20  # that a level must leave, unless the user names its share


def run(settings: DefendSettings, run: Run) -> Outcome:
    """Save `trials`, and if asked the defended `edges`, `behaviors` and `attributes`."""
    loaded = load(*open_inputs(settings, run), settings, run.workspace)
    if settings.write_tables:
        _refuse_to_write_withheld(loaded.graph)
    trials = RemedyTrials(loaded, settings)
    levels = _try_remedies(trials, settings)
    undefended, (best, is_written) = levels[0], _choose(levels, settings)
    if is_written:
        _write_tables(best, trials, loaded.graph, settings.attribute, run.result)
    rows = pd.DataFrame([_trial_row(level, undefended) for level in levels])
    (run.result / "trials").write_rows(rows)
    # A doubt about a level that was not chosen does not keep the chosen one from passing.
    of_others = [
        warning(caveat.text) if caveat.severity == "doubt" else caveat
        for level in levels
        for caveat in level.caveats
        if caveat not in best.caveats
    ]
    counts = {each.attribute: each.categories.counts for each in trials.judgements}
    by_attribute = {
        name: DefendedAttribute(
            risk,
            best.trusted,
            undefended.attribute_risks[name],
            best.not_covered[name],
            counts[name],
        )
        for name, risk in best.attribute_risks.items()
    }
    findings = DefendFindings(
        risk=best.risk,
        caveats=[*best.caveats, *of_others, *_caveats_of_tables(is_written, settings)],
        levels=levels,
        risks=best.risks,
        headline=best.headline,
        remedy=best.spec,
        undefended_risk=undefended.risk,
        written=best.spec if is_written else None,
        counts=counts[best.attribute],
        engine=describe_engine(loaded.engine_name, loaded.engine, loaded.graph.links.shape),
        attributes=by_attribute if len(by_attribute) > 1 else {},
    )
    return Outcome(findings, page(findings, settings))


def _refuse_to_write_withheld(graph: Graph) -> None:
    """The written tables would show these, though no attack has looked at them."""
    written = ["ids", "behaviors.item", *["direction"] * graph.directed]
    attacked = {column.name for column in graph.links.columns}
    if not graph.counts["behaviors"]:
        attacked.add("behaviors.item")
    if unseen := [name for name in written if name not in attacked]:
        raise InputError(
            f"--write-tables would write {quoted(unseen)} as the input has it, but --withheld "
            f"names that. First {promise(unseen[0])}, and leave it out of --withheld."
        )


def _try_remedies(trials: RemedyTrials, settings: DefendSettings) -> list[Level]:
    """Every level that was audited, after the undefended graph."""
    usable = [
        (kind, share)
        for kind, share in settings.remedies
        if all(trials.sizes[table] for table in REMEDIES[kind].tables)
    ]
    if settings.defense and (useless := set(settings.remedies) - set(usable)):
        kind = min(kind for kind, _ in useless)
        raise InputError(f"the defense {kind} changes a table that this graph lacks")
    found = {"none": trials.undefended()}
    users = min(max(each.split.training.users for each in plan.rounds) for plan in trials.plans)
    for kind, named_share in usable:
        remedy, limit, run = REMEDIES[kind], settings.max_risk, partial(trials.run, kind)
        shares = remedy.default_shares if limit is None else remedy.search_shares
        if "disclosures" in remedy.tables:
            shares = tuple(share for share in shares if share <= 1 - MIN_TRAINING_USERS / users)
        if named_share or limit is None:
            tried = [run(share) for share in ([named_share] if named_share else shares)]
        else:
            tried = search_shares(run, shares, found["none"], limit)
        found |= {level.spec: level for level in tried}
    return list(found.values())


def search_shares(
    run: Callable[[float], Level], shares: Sequence[float], undefended: Level, limit: float
) -> list[Level]:
    """The levels that it takes to find the lightest of a remedy's ascending shares that passes.

    The strongest is tried first, and the search bisects only if that passes. It assumes that a
    stronger level leaks no more, so chance can make it miss a lighter one.
    """
    tried: list[Level] = []

    def passes(share: float) -> bool:
        tried.append(run(share))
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


def _choose(levels: Sequence[Level], settings: DefendSettings) -> tuple[Level, bool]:
    """The remedy that the result is about, and whether to write its tables."""
    if settings.max_risk is None and settings.write_tables:
        if levels[-1].refused:
            raise InputError(f"{levels[-1].spec} could not be audited: {levels[-1].refused}")
        return levels[-1], True  # the only one
    if settings.max_risk is not None and (passed := passing(levels, settings.max_risk)):
        return passed[0], settings.write_tables
    # A level without a risk comes after any that has one, since no risk is above 1.
    return min(levels, key=lambda level: level.risk.estimate if level.risk else 2), False


def _trial_row(level: Level, undefended: Level) -> Record:
    """A level's row of the table `trials`."""
    risk, precision = level.risk, level.precision.get(level.strongest_method or BASELINE)
    is_alike = level.attribute in (None, undefended.attribute)
    baseline = (undefended if is_alike else level).precision.get(BASELINE)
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
    level: Level, trials: RemedyTrials, graph: Graph, audited: Sequence[str], out: Location
) -> None:
    """Write the tables as they were audited: with no other attribute, and no target's own value.

    With --folds, that leaves out the value of everyone who was a target in any fold.
    Rows are in the order of their ids, so the order does not tell decoys from real behaviors.
    """

    is_directed = graph.directed

    def edges(entries: Entries, users: pa.Table, everyone: list[pa.Table]) -> Iterator[pa.Table]:
        once = entries.as_src() if is_directed else entries[entries.ids < entries.columns]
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
    with trials.engine.stage("write tables") as stage:
        tables = dict(trials.original.tables)
        if remedy := REMEDIES.get(level.defense):
            tables |= remedy.change(stage, trials.original, remedy.tables, level.level)
        tables["disclosures"] = stage.map(never_a_target, tables["disclosures"], *trials.roles)
        for name, (table, rows, names, schema) in outputs.items():
            if trials.sizes[table]:
                stage.save(
                    rows, tables[table], graph.users, names, schema=schema, location=out / name
                )


def _caveats_of_tables(is_written: bool, settings: DefendSettings) -> Iterator[Caveat]:
    if settings.write_tables and not is_written:
        yield warning("No remedy passes, so no tables were written.")
    elif settings.write_tables:
        whom = "everyone whom --folds scored" if settings.folds else "the users who were scored"
        yield warning(
            "The written tables hold only what was audited. They lack "
            f"{quoted(settings.attribute)} for {whom}, and putting those values back gives an "
            "attacker more to go on. They also lack all other attributes, which the audit took to "
            "be published unless --withheld names them."
        )
