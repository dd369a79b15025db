"""From a job's inputs to its rounds: one for each attribute and fold, and a second for a number."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.attributes.attacker import GraphAttacker
from leakgauge.attributes.labels import (
    LabelSplit,
    Roles,
    Share,
    assign_roles,
    fold_shares,
    split_categories,
    split_numbers,
)
from leakgauge.attributes.matching_ids import twin_doubts
from leakgauge.attributes.methods import choose_rule
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.values import (
    FEW_NUMBERS,
    MAX_ATTRIBUTES,
    Numbers,
    OtherAttributes,
    Scale,
    positions_among,
    read_other_attributes,
    sample_values,
    scale_of,
)
from leakgauge.caveats import Caveat, doubt
from leakgauge.engines.choice import choose_engine, fits_one_task
from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces, SavedTable
from leakgauge.engines.tables import commonest, parts_for
from leakgauge.engines.task import TaskEngine
from leakgauge.engines.tiled import TiledEngine
from leakgauge.errors import InputError
from leakgauge.graph.ingest import ATTRIBUTE_TABLES, build_graph, save_graph_tables, size_of
from leakgauge.graph.network import Graph, GraphShape, withhold
from leakgauge.graph.published import possible_attributes, sort_withheld
from leakgauge.graph.store import GraphStore, load_graph, open_graph, save_graph
from leakgauge.outcome import Run
from leakgauge.runs.workspace import Workspace
from leakgauge.sentences import quoted
from leakgauge.tables.table import caveats_of

MAX_TAIL_VALUES = 100_000  # that are told apart; any rarer ones count as one "other" value
LISTED_ATTRIBUTES = 50  # the most that a message names

GraphSource = GraphStore | Sequence[SavedTable]


@dataclass(frozen=True)
class LoadedGraph:
    """A graph and any targets, on the engine that suits their size."""

    engine_name: str
    engine: Engine
    graph: Graph
    targets: SavedTable | None
    withheld_attributes: Sequence[str] = ()

    @property
    def caveats(self) -> list[Caveat]:
        """All that reading the files gave cause to say."""
        return [*self.graph.caveats, *caveats_of(self.targets)]


class AttackRound(NamedTuple):
    """One run of the methods: what the attack may use, and the hidden labels that score it."""

    attacker: GraphAttacker
    split: LabelSplit


@dataclass(frozen=True)
class AttributePlan:
    """All the rounds on one attribute."""

    attribute: str
    protected: list[str]  # those of the values in --protect that it has
    categories: list[AttackRound]  # for each fold, the round that guesses the exact value
    numbers: list[AttackRound]  # for each fold, the round that guesses a number's band; or none
    # A number with few values needs no second attack, as the bands' scores follow from the values'.
    # This then has each modelled value as a number.
    few_numbers: Numbers | None
    # After a holdout: plans the folds that score all the other labelled users, when first asked.
    later_folds: Callable[[], AttributePlan] | None = None
    # Plans the same attacks on the same values, with targets that another seed holds out.
    on_fresh_targets: Callable[[], AttributePlan] | None = None

    @property
    def rounds(self) -> list[AttackRound]:
        return [*self.categories, *self.numbers]

    @property
    def first_rounds(self) -> list[AttackRound]:
        """Those of the first fold."""
        return [self.categories[0], *self.numbers[:1]]

    def with_rounds(self, change: Callable[[AttackRound], AttackRound]) -> AttributePlan:
        """The same plan, with each round changed but those of the `later_folds`."""
        categories, numbers = (list(map(change, each)) for each in (self.categories, self.numbers))
        return replace(self, categories=categories, numbers=numbers)


def open_inputs(settings: InferSettings, run: Run) -> tuple[GraphSource, SavedTable | None]:
    """The given store or tables, and any targets."""
    tables = run.open_tables()
    store = open_graph(run.workspace.spark, settings.graph) if settings.graph else None
    if store and settings.directed:
        store.require_direction()
    if store and settings.decimal not in (None, store.decimal):
        unheeded = doubt(
            f"The store was not read with --decimal {settings.decimal}, so its numbers may be "
            "misread and the audit cannot pass. Give that option to ingest, or leave it out here "
            "if no attribute is a number that is written as text."
        )
        store = replace(store, caveats=(*store.caveats, unheeded))
    targets = tables["targets"].save(run.workspace) if "targets" in tables else None
    return store or save_graph_tables(tables, run.workspace), targets


def load(
    source: GraphSource, targets: SavedTable | None, settings: InferSettings, workspace: Workspace
) -> LoadedGraph:
    """Tables that fit one task stay in memory. All others are saved as a store and loaded again.

    The engine is chosen twice: by the number of rows, and again once the graph's shape is known.
    """
    if isinstance(source, GraphStore):
        store, attributes = source, source.table("attributes")
        rows = store.size
    else:
        frames = (table.frame for table in source if table.name in ATTRIBUTE_TABLES)
        attributes = reduce(DataFrame.union, (each.select("attribute", "value") for each in frames))
        rows = size_of(source)
    rows += targets.count if targets else 0
    name = choose_engine(settings.engine, rows)
    if name != "task":
        _count_values(attributes, settings)  # to refuse a wrong name before the long work

    if isinstance(source, GraphStore):
        name = _engine_for_shape(store.shape, rows, attributes, settings)
    else:
        engine = _engine_named(name, workspace)
        graph = build_graph(engine, source, settings.like_value, settings.directed)
        name = _engine_for_shape(graph.links.shape, rows, attributes, settings)
        if name == "task":
            return as_published(LoadedGraph(name, engine, graph, targets), settings)
        store = save_graph(engine, graph, workspace / "store")
        engine.drop(graph.links.friends, graph.links.behaviors, graph.users, graph.attributes)
        engine.drop(*filter(None, [graph.links.cells]))
    engine = _engine_named(name, workspace)
    return as_published(LoadedGraph(name, engine, load_graph(engine, store), targets), settings)


def as_published(loaded: LoadedGraph, settings: InferSettings) -> LoadedGraph:
    """Take out what --withheld names, and add the doubts about what is left."""
    graph, named = loaded.graph, possible_attributes(settings.withheld)
    with loaded.engine.stage("check ids and columns") as stage:
        sizes = attribute_rows(stage, graph, named) if named else {}
        attributes, columns = sort_withheld(settings.withheld, sizes)
        is_published = partial(settings.publishes, directed=graph.directed)
        graph = withhold(stage, graph, columns, sorted(sizes), is_published)
        graph = replace(graph, caveats=(*twin_doubts(stage, graph, loaded.targets), *graph.caveats))
    return replace(loaded, graph=graph, withheld_attributes=attributes)


def _engine_for_shape(
    shape: GraphShape, rows: int, attributes: DataFrame, settings: InferSettings
) -> str:
    """Choose by the input's rows, and by the largest dense matrix: `height` rows by the values."""
    height = shape.users + shape.items
    if "basic" in settings.attack_names:  # which keeps messages for each edge
        height += shape.edges
    values = settings.top_values
    may_be_task = settings.engine == "task" or (
        settings.engine == "auto" and fits_one_task(rows, height)
    )
    # Counting the values takes a query, so it is done only where their number decides.
    if may_be_task and not fits_one_task(rows, height * values):
        values = _count_values(attributes, settings)
    return choose_engine(settings.engine, rows, height * values)


def _count_values(attributes: DataFrame, settings: InferSettings) -> int:
    """The most values that any audited attribute could have modelled. Refuses an unknown one."""
    rows, counts = attributes.where(F.col("value").isNotNull()), []
    for name in settings.attribute:
        values = rows.where(F.col("attribute") == F.lit(name)).select("value").distinct()
        counts.append(values.limit(settings.top_values).count())
        if not counts[-1]:
            names = rows.select("attribute").distinct().orderBy("attribute")
            raise _unknown_attribute(name, [row[0] for row in names.head(LISTED_ATTRIBUTES + 1)])
    return max(counts)


def _unknown_attribute(name: str, known: Sequence[str]) -> InputError:
    return InputError(
        f"no user has the attribute {quoted([name])}; --attribute can be "
        f"{quoted(sorted(known), most=LISTED_ATTRIBUTES)}"
    )


def _engine_named(name: str, workspace: Workspace) -> Engine:
    """`pregel` is the tiled engine, and differs only in how methods.py takes a step."""
    return TaskEngine(workspace) if name == "task" else TiledEngine(workspace)


def plan_attributes(loaded: LoadedGraph, settings: InferSettings) -> list[AttributePlan]:
    """For each attribute, hide the labels to score on, and give an attacker the rest."""
    choose_rule(settings, loaded.graph.links.shape)  # refuses one that would diverge
    if settings.folds and loaded.targets:
        raise InputError("--folds makes every labelled user a target, so leave out --targets")
    with loaded.engine.stage("list attributes") as stage:
        sizes = attribute_rows(stage, loaded.graph, settings.attribute)
    for name in settings.attribute:
        if name not in sizes:
            raise _unknown_attribute(name, list(sizes))
    plans = []
    for number, name in enumerate(settings.attribute, 1):
        prefix = f"attribute {number}: " if len(settings.attribute) > 1 else ""
        plans.append(_plan(loaded, settings, name, sizes, prefix))
    for value in settings.protect:
        if not any(value in plan.protected for plan in plans):
            known = [name for plan in plans for name in plan.categories[0].split.training.values]
            raise InputError(
                f"--protect names {quoted([value])}, which no user has; the commonest values are "
                f"{quoted(known)}"
            )
    return plans


def attribute_rows(engine: Engine, graph: Graph, named: Sequence[str]) -> dict[str, int]:
    """How many rows the named attributes and the commonest others have, the commonest first."""

    def count(rows: pa.Table) -> Counter[str]:
        found = rows["attribute"].value_counts().to_pylist()
        sizes = Counter({row["values"]: row["counts"] for row in found})
        kept = dict(sizes.most_common(2 * MAX_ATTRIBUTES))
        return Counter(kept | {name: sizes[name] for name in named})

    sizes = sum(engine.ask(count, graph.attributes), Counter[str]())
    return dict(sorted(sizes.items(), key=lambda pair: (-pair[1], pair[0])))


def _plan(
    loaded: LoadedGraph, settings: InferSettings, attribute: str, sizes: dict[str, int], prefix: str
) -> AttributePlan:
    """`sizes` has each attribute's number of rows, and `prefix` starts the stages' names."""
    engine, graph, links = loaded.engine, loaded.graph, loaded.graph.links

    def select(rows: pa.Table) -> PieceAndAnswer[pa.Table]:
        """The attribute's rows. The answer tells which of the protected values they have."""
        audited = rows.filter(pc.equal(rows["attribute"], attribute))
        found = np.unique(positions_among(audited["value"], settings.protect))
        return PieceAndAnswer(audited, found.tolist())

    def split(stage: Engine, folds: list[Pieces[Roles]]) -> list[list[LabelSplit]]:
        """The folds' splits by exact values and, if there is a scale, by bands."""
        by_value = [
            split_categories(stage, links, disclosed, roles, values, tail, bool(settings.folds))
            for roles in folds
        ]
        if scale is None:
            return [by_value, []]
        return [by_value, [split_numbers(stage, links, disclosed, roles, scale) for roles in folds]]

    with engine.stage(f"{prefix}split labels") as stage:
        disclosed = stage.map(select, graph.attributes)
        protected = [
            value
            for index, value in enumerate(settings.protect)
            if any(index in found for found in disclosed.answers)
        ]
        first, later = fold_shares(settings)
        folds = assign_roles(stage, graph, disclosed, loaded.targets or first, settings)
        # The folds' figures can be added up only if all have the same values and cuts.
        known = disclosed if settings.folds else stage.map(_without_targets, folds[0], disclosed)
        values, tail, scale = _choose_values(stage, graph, known, attribute, protected, settings)
        splits = split(stage, folds)

    with engine.stage(f"{prefix}read other attributes") as stage:
        unpublished = [attribute, *loaded.withheld_attributes]
        others = other_attributes(stage, graph, unpublished, settings, sizes)
    few_numbers = None
    if scale and len(values) <= FEW_NUMBERS and not len(tail):
        few_numbers = scale.read(pa.chunked_array([values]))

    def plan_of(folds: list[list[LabelSplit]], first_fold: int | None, start: str) -> AttributePlan:
        rounds: list[list[AttackRound]] = [[], []]
        for kind, suffix in enumerate(["", "as a number: "]):
            for fold, each in enumerate(folds[kind], first_fold or 0):
                name = f"{start}fold {fold}: {suffix}" if first_fold else start + suffix
                known = links, graph.users, graph.items, each.training, each.roles
                attacker = GraphAttacker(engine, *known, settings, others, graph.decimal, name)
                baseline = splits[kind][0].baseline
                rounds[kind].append(AttackRound(attacker, replace(each, baseline=baseline)))
        return AttributePlan(attribute, protected, rounds[0], rounds[1], few_numbers)

    def held_out(
        shares: list[Share], first_fold: int | None, start: str, seed: int
    ) -> AttributePlan:
        with engine.stage(f"{start}split {'later ' * (first_fold == 2)}folds") as stage:
            roles = assign_roles(stage, graph, disclosed, shares, replace(settings, seed=seed))
            return plan_of(split(stage, roles), first_fold, start)

    def with_later_folds(plan: AttributePlan, start: str, seed: int) -> AttributePlan:
        later_folds = cache(partial(held_out, later, 2, start, seed))
        return replace(plan, later_folds=later_folds) if later else plan

    @cache
    def on_fresh_targets() -> AttributePlan:
        drawn = f"{prefix}fresh targets: ", settings.seed ^ 1
        return with_later_folds(held_out(first, first_fold, *drawn), *drawn)

    if not all(each.training.users for own in splits for each in own):
        raise _nothing_to_learn(attribute)
    first_fold = 1 if settings.folds else None
    plan = replace(plan_of(splits, first_fold, prefix), on_fresh_targets=on_fresh_targets)
    return plan if loaded.targets else with_later_folds(plan, prefix, settings.seed)


def other_attributes(
    engine: Engine,
    graph: Graph,
    unpublished: list[str],
    settings: InferSettings,
    sizes: dict[str, int] | None = None,
) -> OtherAttributes | None:
    """The graph's published attributes, if it has any and an attack reads them."""
    sizes = attribute_rows(engine, graph, ()) if sizes is None else sizes
    published = {name: rows for name, rows in sizes.items() if name not in unpublished}
    if not (published and "stacked" in settings.attack_names):
        return None
    return read_other_attributes(engine, graph, published, unpublished, settings.seed)


def _without_targets(roles: Roles, rows: pa.Table) -> pa.Table:
    return rows.filter(~roles.is_target[roles.rows_of(rows)])


def _choose_values(
    engine: Engine,
    graph: Graph,
    known: Pieces[pa.Table],
    attribute: str,
    protected: list[str],
    settings: InferSettings,
) -> tuple[list[str], pa.Table, Scale | None]:
    """The values to model, the commonest first; the long tail; and a scale if they are numbers."""
    parts, most = parts_for(graph.counts["attributes"]), settings.top_values
    counted = commonest(engine, known, ["value"], parts, most + MAX_TAIL_VALUES)
    if not len(counted):
        raise _nothing_to_learn(attribute)
    values = list(dict.fromkeys([*counted["value"][:most].to_pylist(), *protected]))
    tail = counted.filter(positions_among(counted["value"], values) < 0)
    # Unless some value has a digit before any letter, there is no need to sample for numbers.
    if not pc.any(pc.match_substring_regex(counted["value"], r"^\PL*\d")).as_py():
        return values, tail, None
    sample = sample_values(engine, known, [attribute], settings.seed)[attribute]
    return values, tail, scale_of(sample, graph.decimal)


def _nothing_to_learn(attribute: str) -> InputError:
    return InputError(
        f"every user with {quoted([attribute])} is a target, so the attack has nothing to learn "
        "from; name fewer --targets or lower --holdout"
    )
