"""Auditing a graph under one level of a remedy, with the attacker trained anew on what is left.

Whatever the level does not change is taken from the audit of the undefended graph.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial

from leakgauge.attributes.attacking import Signals, attack_case
from leakgauge.attributes.caveats import all_caveats, doubts, unconverged
from leakgauge.attributes.defend import defended, utility
from leakgauge.attributes.defend.remedies import REMEDIES, Priorities, Table
from leakgauge.attributes.defend.utility import Utility
from leakgauge.attributes.methods.signals import SIGNALS, Attacker, compute_signals, untouched
from leakgauge.attributes.rounds import Round, plan_cases
from leakgauge.attributes.scoring.judging import Coverage, Judgement, worst_of
from leakgauge.attributes.settings import DefendSettings
from leakgauge.attributes.setups import Loaded
from leakgauge.engines.engine import Engine
from leakgauge.errors import InputError
from leakgauge.graph.network import Links
from leakgauge.levels import Level, spec_text
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.candidates import Group
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.statistics import Estimate


@dataclass(frozen=True, kw_only=True)
class RemedyLevel(Level):
    """`cost` is the share of rows hidden or added, in the tables that the remedy changes.

    The risks are the worst of all attributes. The other figures of attacks are the riskiest one's.
    """

    cost: float = 0.0
    changed_rows: int = 0
    share_of_all_rows: float = 0.0
    utility: Utility | None = None
    risks: dict[str, Estimate | None] = field(default_factory=dict)  # by view
    attribute_risks: dict[str, Estimate | None] = field(default_factory=dict)
    attribute: str | None = None
    headline: Group | None = None
    not_covered: dict[str, Coverage] = field(default_factory=dict)  # by attribute
    strongest_method: str | None = None
    precision: dict[str, Estimate] = field(default_factory=dict)  # top-1, of each method
    refused: str | None = None  # why the level could not be audited


class Trials:
    def __init__(self, loaded: Loaded, settings: DefendSettings) -> None:
        self.engine, self._graph, self._settings = loaded.engine, loaded.graph, settings
        self.cases = plan_cases(loaded, settings)
        for case in self.cases:
            if sum(own.split.counts["scored_users"] for own in case.rounds) < LEAST_PEOPLE:
                raise InputError(
                    f"under {LEAST_PEOPLE} targets have a known value of {case.attribute!r}, so no "
                    "remedy could be judged"
                )
        with self.engine.stage("find disclosers") as stage:
            self.cases = [defended.for_targets_only(stage, case) for case in self.cases]
            self.original = defended.original_of(stage, loaded.graph.links, self.cases, settings)
        self.sizes = _sizes(loaded.graph.links, sum(self.original.tables["disclosures"].answers))
        self.warnings: list[str] = []
        self.counts: dict[str, dict[str, int]] = {}  # by attribute
        self._ranked: dict[Callable[..., Priorities] | None, Priorities | None] = {None: None}
        self._reference: utility.Reference | None = None
        self._levels: dict[str, RemedyLevel] = {}
        self._signals: dict[str, Signals] = {}  # by a round's label
        self._is_sound = not loaded.doubts

    def undefended(self) -> RemedyLevel:
        """To be called first."""

        def signals_of(attacker: Attacker) -> Signals:
            return self._signals.setdefault(attacker.label, compute_signals(attacker, {}))

        counts, first_shares = self._graph.counts, self._graph.first_shares
        judgements = [attack_case(case, signals_of, counts, first_shares) for case in self.cases]
        # Lack of evidence casts doubt on the data as given, but is what a remedy is for.
        self._is_sound &= not any(map(doubts, judgements))
        self.warnings += all_caveats(judgements)
        self.counts = {own.attribute: own.categories.counts for own in judgements}
        level, whole = _level("none", 0.0, judgements), utility.untouched_utility(self.original)
        return replace(level, trusted=self._is_sound, utility=whole)

    def run(self, kind: str, share: float) -> RemedyLevel:
        spec = spec_text(kind, float(share))
        if spec not in self._levels:
            self.rank(kind)
            if "behaviors" in REMEDIES[kind].tables and self._reference is None:
                with self.engine.stage("find nearest items") as stage:
                    self._reference = utility.find_reference(stage, self.original)
            workspace, name = self.engine.workspace, f"try {spec.replace(':', ' ')}"
            own = Workspace(workspace.within(name).root, guard=workspace.guard)
            saved = workspace.stage(name, lambda: asdict(self._audit(kind, float(share), own)))
            own.root.delete()
            level = _restored(saved)
            if level.refused:
                self.warnings.append(f"{spec} could not be audited: {level.refused}")
            elif not level.trusted:
                self.warnings.append(
                    f"An attack did not converge or could not be judged under {spec}, so a low "
                    "risk there means nothing."
                )
            self._levels[spec] = replace(level, trusted=level.trusted and self._is_sound)
        return self._levels[spec]

    def rank(self, kind: str) -> None:
        """Work out which rows a remedy changes first, once for all of its levels."""
        for name, rank in REMEDIES[kind].tables.items() if kind in REMEDIES else ():
            if rank is not None and rank not in self._ranked:
                with self.engine.stage(f"rank {name}") as stage:
                    self._ranked[rank] = rank(stage, self.original)

    def tables(self, engine: Engine, kind: str, share: float) -> dict[str, Table]:
        """The edges, behaviors and disclosures as a level leaves them."""
        tables = dict(self.original.tables)
        for name, rank in REMEDIES[kind].tables.items() if kind in REMEDIES else ():
            change = REMEDIES[kind].change
            tables[name] = change(engine, self.original, name, share, self._ranked[rank])
        return tables

    def _audit(self, kind: str, share: float, workspace: Workspace) -> RemedyLevel:
        remedy, engine = REMEDIES[kind], replace(self.engine, workspace=workspace)
        changed = {*remedy.tables, *(["validation"] if remedy.uses_labels else [])}
        tables = self.tables(engine, kind, share)
        links = defended.links_left(engine, self._graph.links, tables, changed, self._settings)
        left = _sizes(links, sum(engine.ask(len, tables["disclosures"])))
        rows = sum(abs(left[name] - self.sizes[name]) for name in remedy.tables)
        shares_kept = []

        def round_left(before: Round) -> Round:
            after = defended.round_left(engine, before, links, tables, changed)
            holders = (own.attacker.training.holders for own in (before, after))
            shares_kept.append(utility.shares_kept(*holders))
            return after

        def signals_of(attacker: Attacker) -> Signals:
            known = untouched(self._signals[attacker.label], changed)
            # The average degree counts active users, so behaviors too can change the rule.
            if attacker.rule != self.cases[0].categories[0].attacker.rule:
                known = {name: own for name, own in known.items() if not SIGNALS[name].propagates}
            return compute_signals(attacker, known)

        attack = partial(attack_case, counts=self._graph.counts, changed=round_left)
        try:
            level = _level(kind, share, [attack(case, signals_of) for case in self.cases])
            level = replace(level, utility=self._utility(engine, tables, changed, min(shares_kept)))
        except InputError as refusal:
            level = RemedyLevel(
                defense=kind, level=share, risk=None, trusted=False, refused=str(refusal)
            )
        return replace(
            level,
            cost=rows / sum(self.sizes[name] for name in remedy.tables),
            changed_rows=rows,
            share_of_all_rows=rows / sum(self.sizes.values()),
        )

    def _utility(
        self, engine: Engine, tables: dict[str, Table], changed: set[str], value_shares: float
    ) -> Utility:
        figures = {"value_shares": round(value_shares, 9)}
        if "edges" in changed:
            figures["degrees"] = utility.degrees_kept(engine, self.original, tables["edges"])
        if "behaviors" in changed and self._reference:
            behaviors = tables["behaviors"]
            figures["item_popularity"] = utility.popularity_kept(engine, self.original, behaviors)
            figures["nearest_items"] = utility.nearest_kept(engine, self._reference, behaviors)
        return replace(utility.untouched_utility(self.original), **figures)


def _sizes(links: Links, disclosers: int) -> dict[str, int]:
    return {
        "edges": links.shape.edges,
        "behaviors": links.shape.behaviors,
        "disclosures": disclosers,
    }


def _level(kind: str, share: float, judgements: Sequence[Judgement]) -> RemedyLevel:
    worst, overall = worst_of(judgements)
    scores = worst.categories.methods
    return RemedyLevel(
        defense=kind,
        level=share,
        risk=overall.risk,
        trusted=all(
            own.assessment.risk and not own.unprotected and not unconverged(own)
            for own in judgements
        ),
        risks=overall.risks,
        attribute_risks={own.attribute: own.assessment.risk for own in judgements},
        attribute=worst.attribute,
        headline=overall.headline,
        not_covered={own.attribute: own.not_covered for own in judgements},
        strongest_method=worst.categories.strongest_method,
        precision={name: own.top_k[0].precision for name, own in scores.items() if own.top_k},
    )


def _restored(saved: Record) -> RemedyLevel:
    fields = dict(saved)
    for name, kind in [("risk", Estimate), ("headline", Group), ("utility", Utility)]:
        fields[name] = saved[name] and kind(**saved[name])
    of_each = dict.fromkeys(["risks", "attribute_risks", "precision"], Estimate)
    for name, each in {**of_each, "not_covered": Coverage}.items():
        fields[name] = {key: own and each(**own) for key, own in saved[name].items()}
    return RemedyLevel(**fields)
