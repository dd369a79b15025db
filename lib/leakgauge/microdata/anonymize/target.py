"""What every class of a written table must have, and why a table may fall short of it.

Both kinds of recoding aim at an `AnonymityTarget`. Whether they met it is never taken on trust, but
judged from an audit of the written files.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.arrays import Reals
from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import Tables, count_by, parts_for, with_size
from leakgauge.microdata.anonymize.balancing import Mix
from leakgauge.microdata.anonymize.hierarchies import Hierarchy
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.cells import TidyTable, is_known
from leakgauge.microdata.headings import column_name, column_names
from leakgauge.microdata.reidentify.audit import Reidentification
from leakgauge.microdata.release.attacks import Attacker
from leakgauge.microdata.release.findings import TableRisk
from leakgauge.microdata.release.inputs import Original
from leakgauge.microdata.sums import add_up
from leakgauge.report.phrases import EXAMPLE_LIMIT
from leakgauge.sentences import counted, quoted
from leakgauge.statistics import Estimate

# The shares of --max-risk that are aimed at, one after another, until the written table passes.
# The audit's attacker also learns across classes, so the first may not be enough.
AIMS = (0.9, 0.65, 0.45, 0.25, 0.1, 0.0)
GLOBAL_K = (25, 50, 100, 250, 1_000, 0)  # global recoding mixes the secrets by larger classes
# The last key of --importance weighs so much more than the others, and each before it more again.
LEAST_IMPORTANCE, IMPORTANCE_STEP, MAX_IMPORTANCE = 200, 4, 20_000


def was(name: str) -> str:
    """The column of encoded rows that keeps a key's exact value."""
    return f"was_{name}"


@dataclass(frozen=True)
class Balance:
    """How well the secrets must be mixed in every class."""

    aim: float  # the gain that is left to an attacker who knows the classes
    secrets: Mapping[str, str | None]  # by heading, each with its decimal mark if that is known
    baseline: str


@dataclass(frozen=True, eq=False)
class AnonymityTarget:
    """What every class must have. The columns go by their names in Spark."""

    hierarchies: Mapping[str, Hierarchy]  # for each key
    k: int
    secrets: Mapping[str, int]  # for each sensitive column, the distinct values that a class needs
    person: str | None  # the column of ids, if they repeat; a class then needs k different ones
    weights: Mapping[str, float] = field(default_factory=dict)  # of the keys that count for more
    balance: Balance | None = None
    # The finest level that may be written, for keys whose finer ones would show a secret's pattern.
    floors: Mapping[str, int] = field(default_factory=dict)

    @property
    def needs(self) -> dict[str, int]:
        """For each column that must vary within a class, how many distinct values it needs."""
        return {**self.secrets, **({self.person: self.k} if self.person else {})}

    @property
    def top_nodes(self) -> dict[str, np.int32]:
        """For each key, the node of `*`."""
        return {name: key.nodes[-1, 0] for name, key in self.hierarchies.items()}

    @classmethod
    def of(
        cls, hierarchies: Mapping[str, Hierarchy], settings: AnonymizeSettings, ids_repeat: bool
    ) -> AnonymityTarget:
        secrets = dict.fromkeys(column_names(settings.sensitive), settings.l) if settings.l else {}
        person = column_name(settings.id) if settings.id and ids_repeat else None
        weights = {
            name: min(MAX_IMPORTANCE, LEAST_IMPORTANCE * IMPORTANCE_STEP**place)
            for place, name in enumerate(reversed(column_names(settings.importance)))
        }
        return cls(hierarchies, settings.k, secrets, person, weights)

    def losses(self, name: str) -> Reals:
        """What the search takes each node of a key to lose."""
        return self.hierarchies[name].seen_losses * self.weights.get(name, 1)

    def encode(self, engine: Engine, rows: Tables, copies: Sequence[str]) -> Tables:
        """The distinct rows of each piece with their `size`, and each key as a node at level 0.

        Beside the keys they have the columns that must vary or mix, and the `copies` to be written.
        """

        def encoded(batch: pa.Table) -> pa.Table:
            keys = {
                name: pc.index_in(batch[name], hierarchy.values)
                for name, hierarchy in self.hierarchies.items()
            }
            others = {name: batch[name] for name in [*self.needs, *mixed, *copies]}
            others |= {was(name): nodes for name, nodes in keys.items()}
            return add_up(with_size(pa.table(keys | others)))

        mixed = column_names(list(self.balance.secrets)) if self.balance else []
        return engine.map(encoded, rows)


def targets_to_try(
    target: AnonymityTarget,
    original: Original,
    risk: Estimate | None,
    people: int,
    settings: AnonymizeSettings,
) -> Iterator[AnonymityTarget]:
    """Ever stricter targets, given the `risk` of the input's secrets. The last hides every key."""
    limit, scored = settings.max_risk, original.people
    if limit is None or not risk or risk.high <= limit:
        yield target
    limit = EXAMPLE_LIMIT if limit is None else limit
    if not (scorings := Attacker.of(original, scored.rows).scorings):
        return
    secrets = [scoring.secret for scoring in scorings]
    held, common = zip(*((scoring.held, scoring.common) for scoring in scorings), strict=True)
    mix = Mix.of(secrets, scored.shares, np.ones(len(scored)), held, common)
    decimals = {
        each: original.values[column_name(each)].features.decimal for each in settings.sensitive
    }

    @cache
    def gains(name: str) -> Reals:
        """What a key alone shows of the secrets, at each of its levels below `*`."""
        key = target.hierarchies[name]
        by_level = key.nodes[:-1, np.asarray(pc.index_in(scored.rows[name], key.values))]
        return np.array([mix.value_gain(mix.sums(nodes), is_strict=False) for nodes in by_level])

    def floor(name: str, aim: float) -> int:
        if not aim or settings.baseline == "pattern":
            return 0 if aim else target.hierarchies[name].levels - 1
        return int(np.flatnonzero(gains(name) > aim).max(initial=-1)) + 1

    for share, k in zip(AIMS, GLOBAL_K, strict=True):
        aim = share * limit
        floors = {name: floor(name, aim) for name in target.hierarchies}
        if settings.recoding == "global":
            yield replace(target, k=max(target.k, min(k, people // 2)), floors=floors)
        else:
            yield replace(target, balance=Balance(aim, decimals, settings.baseline), floors=floors)


def count_values(engine: Engine, table: TidyTable, name: str) -> int:
    """How many distinct values a column has, apart from missing ones."""
    values = count_by(engine, table.batches, [name], parts_for(table.rows))
    return sum(engine.ask(lambda part: int(is_known(part[name]).sum()), values))


def find_obstacles(
    engine: Engine, table: TidyTable, people: int, settings: AnonymizeSettings
) -> dict[str, str]:
    """The reasons why even one class of the whole table would miss the target, by rule."""
    reasons = {}
    if people < settings.k:
        reasons[f"--k {settings.k}"] = (
            f"At least {settings.k:,} people must share their keys, but the whole table has only "
            f"{people:,}."
        )
    for heading in settings.sensitive:
        if settings.l and (count := count_values(engine, table, column_name(heading))) < settings.l:
            reasons[f"--l {settings.l}"] = (
                f"People who share their keys must have {counted(settings.l, 'different value')} "
                f"of {heading!r} among them, but the whole table has only {count}. Lower --l, or "
                "move the column from --sensitive to --drop."
            )
    return reasons


def rules_met(
    written: Sequence[Reidentification], settings: AnonymizeSettings, rules: Mapping[str, bool]
) -> dict[str, bool]:
    """The audit's `rules`, with each part of the target by the figures of the written classes."""
    k, found = settings.k, written[-1]
    is_k_met = rules.get(f"--k {k}", True) and all(each.k_anonymity >= k for each in written)
    met = {f"--k {k}": is_k_met}
    if found.household:
        met[f"--k {k} for households"] = not found.households_stand_out(settings, k)
    if settings.l:
        least = min(diversity.distinct_l for diversity in found.sensitive.values())
        met[f"--l {settings.l}"] = least >= settings.l
    return met | {rule: is_met for rule, is_met in rules.items() if rule not in met}


def shortfalls(
    after: Reidentification, risk: TableRisk, rules: Mapping[str, bool], settings: AnonymizeSettings
) -> Iterator[str]:
    """Why a table that was written and read back misses its target."""
    k = settings.k
    if after.household and after.households_stand_out(settings, k):
        yield (
            f"{quoted(settings.household)} ties the members of each household together. Taken "
            "whole, some households then share their keys with too few others, and "
            f"{counted(after.household.unique, 'household')} with none. Add that column to --drop."
        )
    if not rules[f"--k {k}"] and min(risk.separate_crowd or k, after.k_anonymity) >= k:
        if (risk.named_crowd or k) < k:
            yield f"Together with an earlier table, some people hide among fewer than {k:,}."
        else:
            yield (
                f"To someone who knows {quoted(risk.unnamed_columns)}, some people hide among "
                f"fewer than {k:,}."
            )
    elif not (rules[f"--k {k}"] and rules.get(f"--l {settings.l}", True)):
        yield (
            "When the written table was checked, some keys were shared by too few people, or by "
            "people with too few different secrets."
        )
    yield from map(str, risk.giveaways)
