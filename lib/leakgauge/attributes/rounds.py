"""Planning an audit's rounds: one for each attribute and fold, and a second one for a number."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.attributes.engine_setups import ENGINE_SETUPS
from leakgauge.attributes.labels.numbers import (
    FEW_NUMBERS,
    Numbers,
    Scale,
    parse_numbers,
    positions_among,
    sample_values,
    scale_of,
)
from leakgauge.attributes.labels.roles import Roles, assign_roles
from leakgauge.attributes.labels.split import LabelSplit, split_categories, split_numbers
from leakgauge.attributes.loading import LoadedGraph, unknown_attribute
from leakgauge.attributes.methods import homophily
from leakgauge.attributes.methods.other_attributes import MAX_ATTRIBUTES, read_other_attributes
from leakgauge.attributes.methods.signals import GraphAttacker
from leakgauge.attributes.settings import InferSettings
from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces
from leakgauge.engines.tables import commonest, parts_for
from leakgauge.errors import InputError
from leakgauge.graph.network import Graph
from leakgauge.tables.schema import quoted

MAX_TAIL_VALUES = 100_000  # that are told apart; any rarer ones count as one "other" value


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

    @property
    def rounds(self) -> list[AttackRound]:
        return [*self.categories, *self.numbers]


def plan_attributes(loaded: LoadedGraph, settings: InferSettings) -> list[AttributePlan]:
    """For each attribute, hide the labels to score on, and give an attacker the rest."""
    homophily.choose_rule(settings, loaded.graph.links.shape)  # refuses one that would diverge
    if settings.folds and loaded.targets:
        raise InputError("--folds makes every labelled user a target, so leave out --targets")
    with loaded.engine.stage("list attributes") as stage:
        sizes = _attribute_rows(stage, loaded.graph, [*settings.attribute, *settings.withheld])
    for flag, names in [("--attribute", settings.attribute), ("--withheld", settings.withheld)]:
        for name in names:
            if name not in sizes:
                raise unknown_attribute(name, list(sizes), flag)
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


def _attribute_rows(engine: Engine, graph: Graph, named: Sequence[str]) -> dict[str, int]:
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

    with engine.stage(f"{prefix}split labels") as stage:
        disclosed = stage.map(select, graph.attributes)
        protected = [
            value
            for index, value in enumerate(settings.protect)
            if any(index in found for found in disclosed.answers)
        ]
        folds = assign_roles(stage, graph, disclosed, loaded.targets, settings)
        # The folds' figures can be added up only if all have the same values and cuts.
        known = disclosed if settings.folds else stage.map(_without_targets, folds[0], disclosed)
        values, tail, scale = _choose_values(stage, graph, known, attribute, protected, settings)
        category_splits = [
            split_categories(stage, links, disclosed, roles, values, tail, bool(settings.folds))
            for roles in folds
        ]
        number_splits = []
        if scale:
            number_splits = [
                split_numbers(stage, links, disclosed, roles, scale) for roles in folds
            ]
    if not all(split.training.users for split in [*category_splits, *number_splits]):
        raise _nothing_to_learn(attribute)

    unpublished, others = [attribute, *settings.withheld], None
    published = {name: rows for name, rows in sizes.items() if name not in unpublished}
    if published and "stacked" in settings.method_names:
        with engine.stage(f"{prefix}read other attributes") as stage:
            others = read_other_attributes(stage, graph, published, unpublished, settings.seed)
    setup = ENGINE_SETUPS[loaded.engine_name]

    def rounds_of(splits: list[LabelSplit], suffix: str) -> list[AttackRound]:
        rounds = []
        for fold, split in enumerate(splits, 1):
            name = f"{prefix}fold {fold}: {suffix}" if settings.folds else prefix + suffix
            attacker = GraphAttacker(engine, setup, links, split.training, settings, others, name)
            rounds.append(AttackRound(attacker, split))
        return rounds

    few_numbers = None
    if scale and len(values) <= FEW_NUMBERS and not len(tail):
        few_numbers = parse_numbers(pa.chunked_array([values]), scale.decimal_comma)
    categories, numbers = rounds_of(category_splits, ""), rounds_of(number_splits, "as a number: ")
    return AttributePlan(attribute, protected, categories, numbers, few_numbers)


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
