"""Making the release of each level, and measuring its risk, its cost and its use.

The `cost` of a level is the share of rows that it hides, adds or moves, in the tables that its
remedy changes. A trial's randomness follows from the seed, since it is never published.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from math import inf
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.attributes.defend.blend import Blender
from leakgauge.attributes.defend.copies import read_copy
from leakgauge.attributes.defend.copy_checks import doubts_of_copy
from leakgauge.attributes.defend.findings import LevelFigures
from leakgauge.attributes.defend.judge import Attacked, Judge, Release
from leakgauge.attributes.defend.marks import Marks
from leakgauge.attributes.defend.remedies import REMEDIES, Change, RankingLabels, UndefendedGraph
from leakgauge.attributes.defend.settings import GIVEN, Choice, DefendSettings
from leakgauge.attributes.defend.telltales import find_telltales, naming_doubts
from leakgauge.attributes.defend.utility import Utility, UtilityMeter
from leakgauge.attributes.judging import caveats_of_all, worst_of
from leakgauge.attributes.labels import LabelSplit, Roles
from leakgauge.attributes.rounds import LoadedGraph
from leakgauge.caveats import Caveat, doubt, note, warning
from leakgauge.engines.engine import Engine
from leakgauge.errors import InputError
from leakgauge.graph.chunks import find_sorted
from leakgauge.graph.finding.rows import TABLES, ChunkRows, pieces_of
from leakgauge.graph.network import Graph, withhold
from leakgauge.graph.published import sort_withheld
from leakgauge.graph.rows import LINK_TABLES, in_order, rows_of, with_rows, without_attributes
from leakgauge.levels import Level, passing
from leakgauge.runs.workspace import Workspace
from leakgauge.statistics import Estimate, strongest_known
from leakgauge.tables.table import Table

UNDEFENDED = Choice("none")

Result = TypeVar("Result")


class RemedyTrials:
    """Audits the levels of one run of `defend`, and keeps what they can share."""

    def __init__(
        self,
        loaded: LoadedGraph,
        settings: DefendSettings,
        copies: Mapping[str, Mapping[str, Table]] | None = None,  # by the folder that `given` names
    ) -> None:
        self.engine, self.settings, self._loaded = loaded.engine, settings, loaded
        self.judge, self._copies = Judge(loaded, settings), copies or {}
        self.levels: dict[Choice, Level] = {}  # all that were audited
        graph = self.judge.published
        self.sizes = {name: getattr(graph.links.shape, name) for name in LINK_TABLES}
        with self.engine.stage("list rows") as stage:
            self.original = self._undefended_graph(stage)
            tables, naming = self.original.tables, self.original.telltales.naming
            self.doubts_of_release = naming_doubts(stage, graph, naming, settings.keep_ids)
            for name in sorted(tables.keys() - self.sizes.keys()):
                self.sizes[name] = sum(stage.ask(len, tables[name]))
        self._meter = UtilityMeter(self.engine, graph.links, tables, settings.seed)

    def _undefended_graph(self, engine: Engine) -> UndefendedGraph:
        """The `disclosures` are of all who disclose an audited attribute, but for named targets."""
        graph, plans, settings = self.judge.published, self.judge.plans, self.settings
        has_named_targets = bool(self._loaded.targets)

        def disclosers(*each: Roles) -> pa.Table:
            discloses = np.any([roles.discloses for roles in each], axis=0)
            discloses &= ~(each[0].is_target & has_named_targets)
            return pa.table({"id": np.array(each[0].span, np.int32)[discloses]})

        def labels(split: LabelSplit) -> RankingLabels:
            known = split.training.has_value
            if settings.folds:
                known = engine.map(np.logical_or, known, split.truth)
            return RankingLabels(known, np.maximum(split.training.holders, 1).tolist())

        tables = rows_of(engine, graph)
        tables["disclosures"] = engine.map(disclosers, *(p.rounds[0].split.roles for p in plans))
        known = [labels(each.split) for plan in plans for each in plan.first_rounds]
        # A number's bands tell more than its exact values do, unless they follow from those.
        attackers = [plan.first_rounds[-(plan.few_numbers is None)].attacker for plan in plans]
        blender = Blender(self.engine, graph.links, attackers, settings.seed, settings.max_risk)
        marks = Marks.of(engine, graph, f"seed {settings.seed}")
        telltales = find_telltales(engine, graph, tables)
        return UndefendedGraph(self.engine, graph, tables, known, blender, telltales, marks)

    @cached_property
    def caveats(self) -> list[Caveat]:
        """Of the input and of the undefended audit. Their doubts hold for every level.

        A level's own audit adds few: that the attack lacks evidence is a doubt about the data as
        given, but under a remedy it is the very aim.
        """
        return [*self._loaded.caveats, *caveats_of_all(self.judge.undefended)]

    def run(self, choice: Choice) -> Level:
        """Audit one level, unless this run or an earlier try of it has done so."""

        def audit(engine: Engine) -> Level:
            return self.audit(engine, choice, self.make(engine, self.original, choice))

        if choice not in self.levels:
            self.judge.undefended  # noqa: B018 - so that its stages come first
            self.levels[choice] = self.once("try", choice, audit)
        return self.levels[choice]

    def passes(self, level: Level) -> bool:
        return self.settings.max_risk is not None and bool(passing([level], self.settings.max_risk))

    def accepts(self, level: Level) -> bool:
        """Whether a level may be released. One of no use may only if the user named its remedy."""
        return self.passes(level) and bool(self.settings.defense or not level.utility.is_useless)

    def reidentified(self, choice: Choice) -> Estimate | None:
        """This and `utility` are far quicker than `run`, and may show that it is not worth it."""

        def find(engine: Engine) -> Estimate | None:
            return self.judge.reidentify(engine, self.make(engine, self.original, choice).graph)

        return self.once("search", choice, find)

    def utility(self, choice: Choice) -> Utility:
        def measure(engine: Engine) -> Utility:
            release = self.make(engine, self.original, choice)
            return self._meter.measure(engine, release.graph.links, release.change.tables)

        return self.once("use", choice, measure)

    def once(self, verb: str, choice: Choice, work: Callable[[Engine], Result]) -> Result:
        """Do some work on a level in a folder of its own, and keep only its result for a retry."""
        level = [*self._copies].index(choice.folder) + 1 if choice.folder else choice.level
        name = f"{verb} {choice.kind} {level:.12g}".removesuffix(" 0")
        workspace = self.engine.workspace
        scratch = Workspace(workspace.within(name).root, guard=workspace.guard)
        engine = replace(self.engine, workspace=scratch)
        saved = workspace.stage(name, lambda: {"pickled": pickle.dumps(work(engine)).hex()})
        scratch.root.delete()
        result: Result = pickle.loads(bytes.fromhex(saved["pickled"]))
        return result

    def make(self, engine: Engine, original: UndefendedGraph, choice: Choice) -> Release:
        if choice == UNDEFENDED:
            return Release(original.graph, Change())
        if choice.kind == GIVEN:
            return self._given(engine, self._copies[choice.folder])
        remedy = REMEDIES[choice.kind]
        assert choice.level is not None
        with engine.stage("apply the remedy") as stage:
            change = remedy.change(stage, original, remedy.tables, choice.level)
            graph = with_rows(stage, original.graph, change.tables)
            if disclosers := change.tables.get("disclosures"):
                add = partial(_with_disclosures, list(self.settings.attribute))
                shown = stage.map(add, graph.attributes, self._loaded.graph.attributes, disclosers)
                graph = replace(graph, attributes=shown)
        return Release(graph, change)

    def _given(self, engine: Engine, tables: Mapping[str, Table]) -> Release:
        """The holder's copy as it stands, or with --write-tables as it would be written."""
        settings, original = self.settings, self.original
        graph = read_copy(engine, tables, original.graph, settings.like_value)
        _, names = sort_withheld(settings.withheld, self._loaded.withheld_attributes)
        hidden = [
            *self._loaded.withheld_attributes,
            *(settings.attribute if settings.write_tables else ()),
        ]

        def is_published(column: Any) -> bool:
            is_written = not settings.write_tables or settings.publishes(column, graph.directed)
            return is_written and not column.is_among(names)

        with engine.stage("list rows") as stage:
            graph = withhold(stage, graph, (), is_published=is_published)
            attributes = stage.map(partial(without_attributes, hidden), graph.attributes)
            rows = rows_of(stage, graph := replace(graph, attributes=attributes))
            for name in original.tables.keys() - {*rows, "disclosures"}:
                rows[name] = stage.map(lambda own: own.slice(0, 0), original.tables[name])
        caveats = [*graph.caveats]
        if not (settings.keep_ids or settings.write_tables or "pseudonyms" in tables):
            caveats.append(
                warning(
                    "The copy has the users' own ids. Its risk holds only once they are replaced, "
                    "as --write-tables does."
                )
            )
        return Release(replace(graph, caveats=tuple(caveats)), Change(rows), is_from_files=True)

    def audit(self, engine: Engine, choice: Choice, release: Release) -> Level:
        graph, change, settings = release.graph, release.change, self.settings
        caveats = [*self.caveats, *(graph.caveats if release.is_from_files else ())]
        with engine.stage("count changes") as stage:
            removed, added = _differences(stage, self.original.graph, graph)
            rows = sum(max(removed[name], added[name]) for name in TABLES)
            if disclosers := change.tables.get("disclosures"):
                rows = self.sizes["disclosures"] - sum(stage.ask(len, disclosers))
        figures = LevelFigures(
            changed_rows=rows, dealt_apart=change.dealt_apart, as_written=release.is_fresh
        )
        try:
            attacked = self.judge.attack(engine, release)
        except InputError as refusal:
            # It has no risk and is never the chosen remedy, so the verdict does not rest on it.
            caveats.append(note(f"The remedy {choice.spec} could not be audited: {refusal}"))
            return self._level(choice, None, replace(figures, refused=str(refusal)), caveats)
        with engine.stage("measure use") as stage:
            use = self._meter.measure(stage, graph.links, change.tables, attacked.value_shares)
        if release.is_from_files and not release.is_fresh:
            with engine.stage("check the copy") as stage:
                compared = self.original, release, added, self._meter.circles, use
                caveats += doubts_of_copy(stage, *compared, settings.keep_ids)
        # Beside a user's own id, a cell that names them tells nothing new.
        if choice.kind == "blend" or not (choice.kind == GIVEN or settings.keep_ids):
            caveats += self.doubts_of_release
        is_settled = all(each.is_settled for each in attacked.judgements)
        if not is_settled and graph is not self.original.graph:
            caveats.append(
                doubt(
                    f"Under the remedy {choice.spec}, an attack did not converge or could not be "
                    "judged. A low risk there means nothing, so that remedy cannot pass."
                )
            )
        return self._level(choice, *_judged(attacked, replace(figures, utility=use)), caveats)

    def _level(
        self, choice: Choice, risk: Estimate | None, figures: LevelFigures, caveats: list[Caveat]
    ) -> Level:
        named = REMEDIES[choice.kind].tables if choice.kind in REMEDIES else ()
        rows = sum(self.sizes.get(name, 0) for name in named or TABLES)
        use = inf if choice == UNDEFENDED else figures.utility.score if figures.utility else 0
        return Level(
            defense=choice.kind,
            level=float(choice.level or 0),
            argument=choice.folder,
            cost=figures.changed_rows / max(1, rows),
            risk=risk,
            caveats=caveats,
            figures=vars(figures),
            rank=(-use, figures.changed_rows),
        )


def _with_disclosures(
    audited: list[str], published: pa.Table, every: pa.Table, disclosers: pa.Table
) -> pa.Table:
    is_disclosed = pc.field("id").isin(disclosers["id"].to_numpy())
    is_shown = pc.field("attribute").isin(audited) & is_disclosed
    return in_order(pa.concat_tables([published, every.filter(is_shown)]))


def _differences(engine: Engine, original: Graph, released: Graph) -> list[dict[str, int]]:
    """By table: how many links only the original has, and then how many only the release."""
    if released is original:
        return [dict.fromkeys(TABLES, 0)] * 2

    def count(*pieces: Any) -> Any:
        before, after = (ChunkRows.of((), *own).links for own in (pieces[:3], pieces[3:]))
        both = [find_sorted(before[n].cell_keys, after[n].cell_keys)[1].sum() for n in TABLES]
        return np.array([[len(own[name]) for name in TABLES] for own in (before, after)]) - both

    counts = engine.reduce(count, np.add, *pieces_of(original)[:3], *pieces_of(released)[:3])
    counts = counts // [2 if name == "edges" else 1 for name in TABLES]  # an edge has two ends
    return [dict(zip(TABLES, each, strict=True)) for each in counts.tolist()]


def _judged(attacked: Attacked, figures: LevelFigures) -> tuple[Estimate | None, LevelFigures]:
    judgements, worst = attacked.judgements, worst_of(attacked.judgements)
    risk, scores = worst.assessment.risk, worst.categories.methods
    return risk and strongest_known([risk, attacked.reidentified]), replace(
        figures,
        reidentified=attacked.reidentified,
        risks=worst.assessment.risks,
        attribute_risks={each.attribute: each.assessment.risk for each in judgements},
        attribute=worst.attribute,
        headline=worst.assessment.headline,
        not_covered={each.attribute: each.not_covered for each in judgements},
        strongest_method=worst.categories.strongest_method,
        precision={name: score.top_k[0].precision for name, score in scores.items() if score.top_k},
    )
