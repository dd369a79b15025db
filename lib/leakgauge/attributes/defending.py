"""Trying remedies on a graph: the attacker is trained anew on what each of them leaves."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.attributes.audit import Findings, audit_split
from leakgauge.attributes.caveats import caveats, doubts, unconverged
from leakgauge.attributes.remedies import Remedies, tables_of
from leakgauge.attributes.settings import DefendSettings
from leakgauge.attributes.split import Split, split_labels
from leakgauge.errors import InputError
from leakgauge.graph.derived import derive_store
from leakgauge.graph.store import GraphStore
from leakgauge.levels import Judged, Level, passing, spec_text
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace, shuffles_for
from leakgauge.statistics import Estimate

LEAST_TRAINING_USERS = 20  # that a level of the default sweep leaves


@dataclass(frozen=True, kw_only=True)
class RemedyLevel(Level):
    """`cost` is the share of rows hidden or added, in the tables that the remedy changes."""

    cost: float
    changed_rows: int
    share_of_all_rows: float
    strongest_method: str | None
    precision: dict[str, Estimate]  # top-1, of each method


@dataclass(frozen=True, kw_only=True)
class Defence(Judged):
    """The risk is that of `remedy`: the cheapest that passes, or else the one that leaves least."""

    levels: Sequence[RemedyLevel]
    remedy: str
    undefended_risk: Estimate | None
    written: str | None  # the remedy whose tables were written
    counts: dict[str, int]


def try_remedies(
    store: GraphStore,
    targets: DataFrame | None,
    settings: DefendSettings,
    out: Location,
    workspace: Workspace,
) -> Defence:
    """Save `trials` in `out`, and if asked the defended `edges`, `behaviors` and `attributes`."""
    shape = store.shape
    with shuffles_for(workspace.spark, 2 * shape.edges + shape.behaviors):
        split = split_labels(store, targets, settings, workspace)
        split = replace(split, wanted=split.wanted.where("is_target"))
        disclosed = store.table("attributes").where(F.col("attribute") == F.lit(settings.attribute))
        disclosers = disclosed.select("id").distinct().join(split.wanted, "id", "left_anti")
        sizes = {
            "edges": shape.edges,
            "behaviors": shape.behaviors,
            "disclosures": disclosers.count(),
        }
        tried = [
            pair for pair in settings.remedies if all(sizes[name] for name in tables_of(pair[0]))
        ]
        if not settings.defense:
            least = 1 - LEAST_TRAINING_USERS / split.training.users
            tried = [
                (kind, share)
                for kind, share in tried
                if "disclosures" not in kind or share <= least
            ]
        elif useless := [kind for kind, _ in set(settings.remedies) - set(tried)]:
            raise InputError(f"the defense {min(useless)} changes a table that this graph lacks")
        if not split.counts["scored_users"]:
            raise InputError("no target has a known value, so no remedy could be judged")

        remedies = Remedies(store, split.training, disclosers, settings.seed, workspace)
        records = []
        for kind, share in [("none", 0.0), *tried]:
            name = f"try {spec_text(kind, share).replace(':', ' ')}"
            own = Workspace(workspace / name.replace(" ", "-"), guard=workspace.guard)
            trial = partial(_try, kind, share, remedies, split, sizes, settings, own)
            records.append(workspace.stage(name, trial))
            own.root.delete()
        levels = [_level(record["level"], not records[0]["doubts"]) for record in records]
        best, is_written = _choose(levels, settings)
        if is_written:
            workspace.stage(
                "write tables", lambda: _write_tables(best, remedies, settings.attribute, out)
            )
    baseline = levels[0].precision["random"].estimate
    (out / "trials").write_rows(pd.DataFrame([_row(level, baseline) for level in levels]))
    return Defence(
        risk=best.risk,
        trusted=best.trusted,
        warnings=[
            *store.warnings,
            *records[0]["caveats"],
            *_warnings(levels, records, is_written, settings),
        ],
        levels=levels,
        remedy=best.spec,
        undefended_risk=levels[0].risk,
        written=best.spec if is_written else None,
        counts=store.counts | split.counts,
    )


def _choose(levels: Sequence[RemedyLevel], settings: DefendSettings) -> tuple[RemedyLevel, bool]:
    """The remedy that the result is about, and whether to write its tables."""
    if settings.max_risk is None and settings.write_tables:
        return levels[-1], True  # the only one
    if settings.max_risk is not None and (passed := passing(levels, settings.max_risk)):
        return passed[0], settings.write_tables
    return min(levels, key=lambda level: level.risk.estimate if level.risk else 2), False


def _try(
    kind: str,
    share: float,
    remedies: Remedies,
    split: Split,
    sizes: dict[str, int],
    settings: DefendSettings,
    workspace: Workspace,
) -> Record:
    changed = {} if kind == "none" else remedies.apply(kind, share)
    links = {name: table for name, table in changed.items() if name != "disclosures"}
    needs_radius = settings.is_linear or "basic" in settings.method_names
    store = derive_store(remedies.store, links, needs_radius, workspace)
    training = remedies.training_for(kind, changed)
    if training is None:
        raise InputError(f"{spec_text(kind, share)} leaves no training user; lower it")
    findings: Findings = audit_split(
        store, replace(split, training=training), settings, workspace.root, workspace
    )
    left = {
        name: getattr(store.shape, name) if name in links else table.count()
        for name, table in changed.items()
    }
    rows = sum(abs(count - sizes[name]) for name, count in left.items())
    level = RemedyLevel(
        defense=kind,
        level=share,
        cost=rows / max(1, sum(sizes[name] for name in left)),
        risk=findings.risk,
        trusted=not any(unconverged(findings)),
        changed_rows=rows,
        share_of_all_rows=rows / sum(sizes.values()),
        strongest_method=findings.strongest_method,
        precision={name: score.top_k[0].precision for name, score in findings.methods.items()},
    )
    # Lack of evidence casts doubt on the data as given, but is what a remedy is for.
    return {"level": asdict(level), "doubts": doubts(findings), "caveats": caveats(findings)}


def _level(saved: Record, is_sound: bool) -> RemedyLevel:
    revised: Record = {
        "risk": saved["risk"] and Estimate(**saved["risk"]),
        "precision": {name: Estimate(**share) for name, share in saved["precision"].items()},
        "trusted": saved["trusted"] and is_sound,
    }
    return RemedyLevel(**saved | revised)


def _row(level: RemedyLevel, baseline: float) -> Record:
    risk = level.risk
    return {
        "defense": level.defense,
        "level": level.level,
        "share_changed": level.cost,
        "changed_rows": level.changed_rows,
        "method": level.strongest_method,
        "precision": level.precision[level.strongest_method or "random"].estimate,
        "baseline": baseline,
        "risk": risk and risk.estimate,
        "risk_low": risk and risk.low,
        "risk_high": risk and risk.high,
    }


def _write_tables(level: RemedyLevel, remedies: Remedies, attribute: str, out: Location) -> None:
    """Write just what was audited, so without other attributes or the targets' own values."""
    store = remedies.store
    changed = {} if level.defense == "none" else remedies.apply(level.defense, level.level)
    users, items = store.table("vertices").select("id", "user"), store.table("items")
    edges, behaviors = (changed.get(name, store.table(name)) for name in ("edges", "behaviors"))
    if store.shape.edges:
        ends = edges.join(users.toDF("src", "a"), "src", "inner").join(
            users.toDF("dst", "b"), "dst", "inner"
        )
        (out / "edges").write_table(ends.select("a", "b").toDF("src", "dst"))
    if store.shape.behaviors:
        named = behaviors.join(users, "id", "inner").join(
            items.toDF("item", "name"), "item", "inner"
        )
        # In the order that they were made, decoys could be told from the rest.
        rows = named.select("user", F.col("name").alias("item"), "value")
        (out / "behaviors").write_table(
            rows.repartition("user").sortWithinPartitions("user", "item")
        )
    values = store.table("attributes").where(F.col("attribute") == F.lit(attribute))
    kept = values.join(changed.get("disclosures", remedies.disclosers), "id", "left_semi")
    (out / "attributes").write_table(
        kept.join(users, "id", "inner").select("user", "attribute", "value")
    )


def _warnings(
    levels: Sequence[RemedyLevel],
    records: Sequence[Record],
    is_written: bool,
    settings: DefendSettings,
) -> Iterator[str]:
    if restless := [
        level.spec
        for level, record in zip(levels, records, strict=True)
        if not record["level"]["trusted"]
    ]:
        yield (
            f"An attack did not converge under {', '.join(restless)}, so a low risk there means "
            "nothing."
        )
    if settings.write_tables and not is_written:
        yield "No remedy passes, so no tables were written."
    elif settings.write_tables:
        yield (
            f"The written tables are those that were audited. They lack {settings.attribute!r} for "
            "the targets or held-out users, and all other attributes. Putting either back gives an "
            "attacker more to go on."
        )
