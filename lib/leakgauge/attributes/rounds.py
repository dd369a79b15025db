"""The rounds of an audit: one attack for each attribute and fold, and a second on a number."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.attributes.labels.numbers import (
    FEW_NUMBERS,
    Numbers,
    Scale,
    parse_numbers,
    places_among,
    sample_values,
    scale_of,
)
from leakgauge.attributes.labels.roles import Roles, cast_roles
from leakgauge.attributes.labels.split import Split, split_categories, split_numbers
from leakgauge.attributes.methods import homophily
from leakgauge.attributes.methods.signals import Attacker
from leakgauge.attributes.methods.traits import MOST_ATTRIBUTES, read_traits
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.setups import SETUPS, Loaded, unknown_attribute
from leakgauge.engines.engine import Answered, Engine, Pieces
from leakgauge.engines.tables import commonest, parts_for
from leakgauge.errors import InputError
from leakgauge.graph.network import Graph
from leakgauge.tables.schema import quoted

MOST_TAIL_VALUES = 100_000


class Round(NamedTuple):
    attacker: Attacker
    split: Split


@dataclass(frozen=True)
class Case:
    """One attribute, with a round for each fold."""

    attribute: str
    protected: list[str]
    categories: list[Round]
    numbers: list[Round]  # none, unless its values are numbers
    few_numbers: Numbers | None  # the values as numbers, where those rounds need no attack

    @property
    def rounds(self) -> list[Round]:
        return [*self.categories, *self.numbers]


def plan_cases(loaded: Loaded, settings: InferSettings) -> list[Case]:
    """Hide the labels to score on, and give each attacker the rest."""
    homophily.choose_rule(settings, loaded.graph.links.shape)  # refuses one that would diverge
    if settings.folds and loaded.targets:
        raise InputError("--folds makes every labelled user a target, so leave out --targets")
    with loaded.engine.stage("list attributes") as stage:
        sizes = _attribute_rows(stage, loaded.graph, [*settings.attributes, *settings.withheld])
    for flag, names in [("--attribute", settings.attributes), ("--withheld", settings.withheld)]:
        for name in names:
            if name not in sizes:
                raise unknown_attribute(name, list(sizes), flag)
    several = len(settings.attributes) > 1
    cases = [
        _plan(loaded, settings, name, sizes, f"attribute {at}: " * several)
        for at, name in enumerate(settings.attributes, 1)
    ]
    for value in settings.protect:
        if not any(value in case.protected for case in cases):
            known = [own for case in cases for own in case.categories[0].split.training.values]
            raise InputError(
                f"--protect names {quoted([value])}, which no user has; the commonest values are "
                f"{quoted(known)}"
            )
    return cases


def _attribute_rows(engine: Engine, graph: Graph, named: Sequence[str]) -> dict[str, int]:
    """The rows of the named attributes and of the commonest others, the commonest first."""

    def count(rows: pa.Table) -> Counter[str]:
        found = rows["attribute"].value_counts().to_pylist()
        sizes = Counter({own["values"]: own["counts"] for own in found})
        kept = dict(sizes.most_common(2 * MOST_ATTRIBUTES))
        return Counter(kept | {name: sizes[name] for name in named})

    sizes = sum(engine.ask(count, graph.attributes), Counter[str]())
    return dict(sorted(sizes.items(), key=lambda pair: (-pair[1], pair[0])))


def _plan(
    loaded: Loaded, settings: InferSettings, attribute: str, sizes: dict[str, int], label: str
) -> Case:
    engine, graph = loaded.engine, loaded.graph

    def select(rows: pa.Table) -> Answered[pa.Table]:
        own = rows.filter(pc.equal(rows["attribute"], attribute))
        return Answered(own, np.unique(places_among(own["value"], settings.protect)).tolist())

    with engine.stage(f"{label}split labels") as stage:
        disclosed = stage.map(select, graph.attributes)
        protected = [
            value
            for at, value in enumerate(settings.protect)
            if any(at in found for found in disclosed.answers)
        ]
        folds = cast_roles(stage, graph, disclosed, loaded.targets, settings)
        # The folds' figures can be added up only if all have the same values and cuts.
        known = disclosed if settings.folds else stage.map(_of_training, folds[0], disclosed)
        values, beyond, scale = _choose_values(stage, graph, known, attribute, protected, settings)
        splits = {
            "": [
                split_categories(
                    stage, graph.links, disclosed, r, values, beyond, bool(settings.folds)
                )
                for r in folds
            ],
            "as a number: ": [
                split_numbers(stage, graph.links, disclosed, r, scale) for r in folds if scale
            ],
        }
    if not all(split.training.users for own in splits.values() for split in own):
        raise _nothing_to_learn(attribute)

    unseen, traits = [attribute, *settings.withheld], None
    published = {name: rows for name, rows in sizes.items() if name not in unseen}
    if published and "stacked" in settings.method_names:
        with engine.stage(f"{label}read other attributes") as stage:
            traits = read_traits(stage, graph, published, unseen, settings.seed)
    setup = SETUPS[loaded.engine_name]
    attacker = Attacker(engine, setup, graph.links, splits[""][0].training, settings, traits)

    def round_of(kind: str, fold: int, split: Split) -> Round:
        name = label + f"fold {fold + 1}: " * bool(settings.folds) + kind
        return Round(replace(attacker, training=split.training, label=name), split)

    categories, numbers = (
        [round_of(kind, *pair) for pair in enumerate(own)] for kind, own in splits.items()
    )
    few_numbers = None
    if scale and len(values) <= FEW_NUMBERS and not len(beyond):
        few_numbers = parse_numbers(pa.chunked_array([values]), scale.decimal_comma)
    return Case(attribute, protected, categories, numbers, few_numbers)


def _of_training(roles: Roles, rows: pa.Table) -> pa.Table:
    return rows.filter(~roles.is_target[roles.rows_of(rows)])


def _choose_values(
    engine: Engine,
    graph: Graph,
    known: Pieces[pa.Table],
    attribute: str,
    protected: list[str],
    settings: InferSettings,
) -> tuple[list[str], pa.Table, Scale | None]:
    """The values to model, the commonest first; those beyond; and a scale if they are numbers."""
    parts, most = parts_for(graph.counts["attributes"]), settings.top_values
    counted = commonest(engine, known, ["value"], parts, most + MOST_TAIL_VALUES)
    if not len(counted):
        raise _nothing_to_learn(attribute)
    values = list(dict.fromkeys([*counted["value"][:most].to_pylist(), *protected]))
    beyond = counted.filter(places_among(counted["value"], values) < 0)
    if not pc.any(pc.match_substring_regex(counted["value"], r"^\PL*\d")).as_py():
        return values, beyond, None  # which spares the sample
    return (
        values,
        beyond,
        scale_of(sample_values(engine, known, [attribute], settings.seed)[attribute]),
    )


def _nothing_to_learn(attribute: str) -> InputError:
    return InputError(
        f"every user with {quoted([attribute])} is a target, so the attack has nothing to learn "
        "from; name fewer --targets or lower --holdout"
    )
