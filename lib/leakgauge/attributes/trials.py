"""Auditing a graph under one level of a remedy, with the attacker trained anew on what is left.

Whatever the level does not change is taken from the audit of the undefended graph.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from leakgauge.attributes.audit import prepare
from leakgauge.attributes.caveats import caveats, doubts, unconverged
from leakgauge.attributes.evaluation import Measurement, measure
from leakgauge.attributes.remedies import REMEDIES, Original, Priorities, Table, chooses_items
from leakgauge.attributes.settings import DefendSettings
from leakgauge.attributes.setups import Loaded
from leakgauge.attributes.signals import SIGNALS, compute_signals, untouched
from leakgauge.attributes.split import Roles, Training
from leakgauge.engines.engine import Answered, Engine
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Entries, Flags
from leakgauge.graph.network import Links, measure_links
from leakgauge.graph.spectral import spectral_radius
from leakgauge.levels import Level, spec_text
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.statistics import Estimate


@dataclass(frozen=True, kw_only=True)
class RemedyLevel(Level):
    """`cost` is the share of rows hidden or added, in the tables that the remedy changes."""

    cost: float = 0.0
    changed_rows: int = 0
    share_of_all_rows: float = 0.0
    strongest_method: str | None = None
    precision: dict[str, Estimate]  # top-1, of each method
    refused: str | None = None  # why the level could not be audited


class Trials:
    def __init__(self, loaded: Loaded, settings: DefendSettings) -> None:
        self.engine, self._counts = loaded.engine, loaded.graph.counts
        self._attacker, split = prepare(loaded, settings)
        if not split.counts["scored_users"]:
            raise InputError("no target has a known value, so no remedy could be judged")
        with self.engine.stage("find disclosers") as stage:
            disclosers = stage.map(_disclosers, split.roles)
            roles = stage.map(lambda own: replace(own, is_predicted=own.is_target), split.roles)
        links, self.split = loaded.graph.links, replace(split, roles=roles)
        tables = {"edges": links.friends, "behaviors": links.behaviors, "disclosures": disclosers}
        self._original = Original(tables, links.shape, split.training, settings.seed)
        self.sizes = _sizes(links, sum(disclosers.answers))
        self.warnings: list[str] = []
        self._ranked: dict[Callable[..., Priorities] | None, Priorities | None] = {None: None}
        self._levels: dict[str, RemedyLevel] = {}
        self._signals: dict[str, Any] = {}
        self._is_sound = False

    def undefended(self) -> RemedyLevel:
        """To be called first."""
        self._signals = compute_signals(self._attacker, {})
        measured = measure(self._attacker, self._signals, self.split, self._counts)
        # Lack of evidence casts doubt on the data as given, but is what a remedy is for.
        self._is_sound = not doubts(measured)
        self.warnings += caveats(measured)
        return replace(_level("none", 0.0, measured), trusted=self._is_sound)

    def run(self, kind: str, share: float) -> RemedyLevel:
        spec = spec_text(kind, float(share))
        if spec not in self._levels:
            self.rank(kind)
            workspace, name = self.engine.workspace, f"try {spec.replace(':', ' ')}"
            own = Workspace(workspace.within(name).root, guard=workspace.guard)
            saved = workspace.stage(name, lambda: asdict(self._audit(kind, float(share), own)))
            own.root.delete()
            level = _restored(saved)
            if level.refused:
                self.warnings.append(f"{spec} could not be audited: {level.refused}")
            elif not level.trusted:
                self.warnings.append(
                    f"An attack did not converge under {spec}, so a low risk there means nothing."
                )
            self._levels[spec] = replace(level, trusted=level.trusted and self._is_sound)
        return self._levels[spec]

    def rank(self, kind: str) -> None:
        """Work out which rows a remedy changes first, once for all of its levels."""
        for name, rank in REMEDIES[kind].tables.items() if kind in REMEDIES else ():
            if rank is not None and rank not in self._ranked:
                with self.engine.stage(f"rank {name}") as stage:
                    self._ranked[rank] = rank(stage, self._original)

    def tables(self, engine: Engine, kind: str, share: float) -> dict[str, Table]:
        """The edges, behaviors and disclosures as a level leaves them."""
        tables = dict(self._original.tables)
        for name, rank in REMEDIES[kind].tables.items() if kind in REMEDIES else ():
            change = REMEDIES[kind].change
            tables[name] = change(engine, self._original, name, share, self._ranked[rank])
        return tables

    def _audit(self, kind: str, share: float, workspace: Workspace) -> RemedyLevel:
        remedy, engine = REMEDIES[kind], replace(self.engine, workspace=workspace)
        changed = {*remedy.tables, *(["validation"] if remedy.uses_labels else [])}
        tables = self.tables(engine, kind, share)
        links = self._links(engine, tables, changed)
        left = _sizes(links, sum(engine.ask(len, tables["disclosures"])))
        rows = sum(abs(left[name] - self.sizes[name]) for name in remedy.tables)
        try:
            training = self._training(engine, tables["disclosures"], changed)
            attacker = replace(self._attacker, engine=engine, links=links, training=training)
            known = untouched(self._signals, changed)
            if attacker.rule != self._attacker.rule:  # the average degree counts active users
                known = {name: own for name, own in known.items() if not SIGNALS[name].propagates}
            signals = compute_signals(attacker, known)
            level = _level(kind, share, measure(attacker, signals, self.split, self._counts))
        except InputError as refusal:
            level = RemedyLevel(
                defense=kind,
                level=share,
                risk=None,
                trusted=False,
                precision={},
                refused=str(refusal),
            )
        return replace(
            level,
            cost=rows / sum(self.sizes[name] for name in remedy.tables),
            changed_rows=rows,
            share_of_all_rows=rows / sum(self.sizes.values()),
        )

    def _links(self, engine: Engine, tables: dict[str, Table], changed: set[str]) -> Links:
        friends, behaviors = tables["edges"], tables["behaviors"]
        shape = replace(self._original.shape, **measure_links(engine, friends, behaviors))
        if "edges" in changed and shape.edges and self._attacker.settings.propagates:
            shape = replace(shape, spectral_radius=spectral_radius(engine, friends, shape.cut))
        return Links(shape, friends, behaviors)

    def _training(self, engine: Engine, disclosers: Table, changed: set[str]) -> Training:
        """What the attacker can still learn from."""
        training, seed = self._original.training, self._original.seed
        if "disclosures" in changed:
            held = engine.map(_still_held, training.held, disclosers)
            users, *holders = np.sum(held.answers, axis=0).tolist()
            if not users:
                raise InputError("it leaves no training user; lower it.")
            training = replace(training, holders=holders, users=users, held=held)
        if "validation" in changed:
            validates = engine.map(lambda own: ~chooses_items(seed, own.span), disclosers)
            training = replace(training, validates=validates)
        return training


def _disclosers(roles: Roles) -> Answered[Entries]:
    rows = np.flatnonzero(roles.discloses & ~roles.is_target).astype(np.int32)
    return Answered(Entries(roles.span, rows, np.zeros_like(rows)), len(rows))


def _still_held(held: Flags, disclosers: Entries) -> Answered[Flags]:
    left = held & (disclosers.counts() > 0)[:, None]
    return Answered(left, np.array([left.any(axis=1).sum(), *left.sum(axis=0)]))


def _sizes(links: Links, disclosers: int) -> dict[str, int]:
    return {
        "edges": links.shape.edges,
        "behaviors": links.shape.behaviors,
        "disclosures": disclosers,
    }


def _level(kind: str, share: float, measured: Measurement) -> RemedyLevel:
    return RemedyLevel(
        defense=kind,
        level=share,
        risk=measured.risk,
        trusted=not any(unconverged(measured)),
        strongest_method=measured.strongest_method,
        precision={name: score.top_k[0].precision for name, score in measured.methods.items()},
    )


def _restored(saved: Record) -> RemedyLevel:
    estimates: Record = {
        "risk": saved["risk"] and Estimate(**saved["risk"]),
        "precision": {name: Estimate(**share) for name, share in saved["precision"].items()},
    }
    return RemedyLevel(**saved | estimates)
