"""What every class of a written table must have, and why a table may fall short of it.

Both kinds of recoding aim at an `AnonymityTarget`. Whether they met it is never taken on trust, but
judged from an audit of the written files.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import Tables, count_by, parts_for, with_size
from leakgauge.microdata.anonymize.hierarchies import Hierarchy
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.cells import TidyTable, is_known
from leakgauge.microdata.headings import column_name, column_names
from leakgauge.microdata.reidentify.audit import Reidentification
from leakgauge.microdata.sums import add_up
from leakgauge.sentences import counted


@dataclass(frozen=True, eq=False)
class AnonymityTarget:
    """What every class must have. The columns go by their names in Spark."""

    hierarchies: Mapping[str, Hierarchy]  # for each key
    k: int
    secrets: Mapping[str, int]  # for each sensitive column, the distinct values that a class needs
    person: str | None  # the column of ids, if they repeat; a class then needs k different ones

    @property
    def needs(self) -> dict[str, int]:
        """For each column that must vary within a class, how many distinct values it needs."""
        return {**self.secrets, **({self.person: self.k} if self.person else {})}

    @classmethod
    def of(
        cls, hierarchies: Mapping[str, Hierarchy], settings: AnonymizeSettings, ids_repeat: bool
    ) -> AnonymityTarget:
        secrets = dict.fromkeys(column_names(settings.sensitive), settings.l) if settings.l else {}
        person = column_name(settings.id) if settings.id and ids_repeat else None
        return cls(hierarchies, settings.k, secrets, person)

    def encode(self, engine: Engine, rows: Tables, copies: Sequence[str]) -> Tables:
        """The distinct rows of each piece with their `size`, and each key as a node at level 0.

        Beside the keys they have the columns that must vary, and the `copies` to be written.
        """

        def encoded(batch: pa.Table) -> pa.Table:
            keys = {
                name: pc.index_in(batch[name], hierarchy.values)
                for name, hierarchy in self.hierarchies.items()
            }
            others = {name: batch[name] for name in [*self.needs, *copies]}
            return add_up(with_size(pa.table(keys | others)))

        return engine.map(encoded, rows)


def find_obstacles(
    engine: Engine, table: TidyTable, target: AnonymityTarget, settings: AnonymizeSettings
) -> dict[str, str]:
    """The reasons why even one class of the whole table would miss the target, by rule."""

    def count_values(name: str) -> int:
        values = count_by(engine, table.batches, [name], parts_for(table.rows))
        return sum(engine.ask(lambda part: int(is_known(part[name]).sum()), values))

    reasons = {}
    people = count_values(target.person) if target.person else table.rows
    if people < settings.k:
        reasons[f"--k {settings.k}"] = (
            f"At least {settings.k:,} people must share their keys, but the whole table has only "
            f"{people:,}."
        )
    for heading in settings.sensitive:
        if settings.l and (values := count_values(column_name(heading))) < settings.l:
            reasons[f"--l {settings.l}"] = (
                f"People who share their keys must have {counted(settings.l, 'different value')} "
                f"of {heading!r} among them, but the whole table has only {values}. Lower --l, or "
                "move the column from --sensitive to --drop."
            )
    return reasons


def rules_met(audits: Sequence[Reidentification], settings: AnonymizeSettings) -> dict[str, bool]:
    """Each part of the target by name, and whether all these audits of a written table meet it."""
    rules: dict[str, bool] = {}
    for audit in audits:
        met = audit.meets("--k", settings.k)
        if settings.l:
            least = min(diversity.distinct_l for diversity in audit.sensitive.values())
            met[f"--l {settings.l}"] = least >= settings.l
        rules = {rule: is_met and rules.get(rule, True) for rule, is_met in met.items()}
    return rules


def shortfall(after: Reidentification, settings: AnonymizeSettings) -> str:
    """Why a table that was written and read back misses its target."""
    if after.household and after.households_stand_out(settings.k):
        return (
            f"{settings.household!r} ties the members of each household together. Taken whole, "
            "some households then share their keys with too few others, and "
            f"{counted(after.household.unique, 'household')} with none. Add that column to --drop."
        )
    return (
        "When the written table was checked, some keys were shared by too few people, or by "
        "people with too few different secrets."
    )
