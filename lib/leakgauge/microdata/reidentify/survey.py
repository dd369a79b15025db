"""What a survey's weights and household ids add to the audit. The figures are sdcMicro's.

A weight is the number of people in the population whom a row stands for. Household ids raise the
risk in two ways. Whoever finds one member finds them all. And a household's composition, which is
the keys of all its members, may be unique even if no member is.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from pyarrow import compute as pc

from leakgauge.arrays import Reals
from leakgauge.caveats import Caveat, doubt, note, warning
from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import Tables, count_by, join, row_hashes
from leakgauge.microdata.cells import is_known, joined_ids
from leakgauge.microdata.reidentify.classes import Classes
from leakgauge.microdata.sums import sum_by
from leakgauge.sentences import counted, quoted

MIN_ODDS = 1e-7  # of not being sampled; below it, rounding errors swamp the formulas
# The columns that the records get from their households.
HOUSEHOLD_COLUMNS = {"household_risk": pa.float64(), "households_alike": pa.int64()}
_HOUSEHOLD = "household"


@dataclass(frozen=True)
class IndividualRisk:
    """The chance that a record is matched to the right person of the population."""

    highest: float
    average: float
    baseline: float  # for an attacker who knows no key
    population: float  # the sum of the weights
    weights_under_1: int  # each of which counted as 1

    def caveats(self) -> Iterator[Caveat]:
        if self.weights_under_1:
            yield note(
                f"The weight is under 1 in {counted(self.weights_under_1, 'row')}, and was counted "
                "as 1, since each person stands at least for themselves. If the weights were "
                "scaled to a mean of 1, the individual risks here are too high: give weights that "
                "add up to the population."
            )


@dataclass(frozen=True)
class Households:
    """A household's composition is the keys of all its members, in any order."""

    households: int
    unique: int  # by their composition
    people_in_unique: int
    fewest_alike: int  # the fewest households that share a composition
    expected_reidentifications: float
    highest_risk: float
    rows_without_id: int  # each of which counts as a household of one

    def caveats(self, headings: Sequence[str], rows: int) -> Iterator[Caveat]:
        if self.households == rows:
            yield doubt(
                "No two rows share a household, which suggests a mistake, so the table cannot "
                "pass. Check that --household names the right column."
            )
        if self.rows_without_id:
            yield warning(
                f"The household id {quoted(headings)} is missing in "
                f"{counted(self.rows_without_id, 'row')}. Each such row was counted as a household "
                "of one; if it belongs to a larger household, fill in its id."
            )


def individual_risk(rows: ArrayLike, weight: ArrayLike) -> Reals:
    """The risk of a row in a class that has so many rows, whose weights add up to `weight`.

    This is Benedetti and Franconi's risk, as sdcMicro approximates it. For f rows, and with
    p = f / weight, it is p / (1 - p) ln(1 / p) for one row, p / (1 - p) - (p / (1 - p))² ln(1 / p)
    for two, and p / (f - (1 - p)) for more.
    """
    rows, weight = np.asarray(rows, float), np.asarray(weight, float)
    odds = np.maximum(weight / rows - 1, MIN_ODDS)  # (1 - p) / p, where p = rows / weight
    alone = np.log1p(odds) / odds
    paired = (odds - np.log1p(odds)) / odds**2
    larger = rows / (weight * (rows - 1) + rows)
    cases = [(rows > 2) | (odds == MIN_ODDS), rows == 1]
    return np.asarray(np.select(cases, [larger, alone], paired))


def weights_of(column: str | None, batch: pa.Table) -> dict[str, pa.Array]:
    """The amounts to add up over each class of a survey. Without a column, each row weighs 1."""
    weights = batch[column].fill_null(1).to_numpy() if column else np.ones(len(batch))
    is_light = (weights < 1).astype(np.int64)
    return {"weight": pa.array(weights.clip(min=1)), "weights_under_1": pa.array(is_light)}


def measure_individual_risk(engine: Engine, classes: Classes) -> IndividualRisk:
    """The figures of classes that have the sums of `weights_of`."""

    def figures(part: pa.Table) -> tuple[float, ...]:
        sizes, weights = part["size"].to_numpy(), part["weight"].to_numpy()
        risks, under_1 = individual_risk(sizes, weights), part["weights_under_1"].to_numpy()
        return risks.max(), risks @ sizes, sizes.sum(), weights.sum(), under_1.sum()

    highest, *sums = zip(*engine.ask(figures, classes.tables), strict=True)
    expected, rows, population, under_1 = np.sum(sums, axis=1).tolist()
    baseline = float(individual_risk(rows, population))
    return IndividualRisk(float(max(highest)), expected / rows, baseline, population, int(under_1))


def measure_households(
    engine: Engine, records: Tables, classes: Classes, columns: Sequence[str], per_record: bool
) -> tuple[Households, Tables]:
    """The households' figures, from records that have their class's size and weight.

    The records are returned too, and with `per_record` they have the HOUSEHOLD_COLUMNS.
    """
    keys, parts = classes.keys, classes.parts

    def with_household_id(piece: int, batch: pa.Table) -> pa.Table:
        """Rows without an id each get a made-up one. It starts with a space, as no real id does."""
        places = pa.array(np.arange(len(batch))).cast(pa.string())
        made_up = pc.binary_join_element_wise(f" {piece}", places, " ")
        ids = joined_ids(batch, columns)
        return batch.append_column(_HOUSEHOLD, pc.if_else(is_known(ids), ids, made_up))

    def members(batch: pa.Table) -> pa.Table:
        # The logs add up to that of the chance that no member is found, and the hashes add up to
        # one of the composition, whatever the members' order.
        with np.errstate(divide="ignore"):  # a member who is sure to be found
            missed = np.log1p(-individual_risk(batch["size"], batch["weight"]))
        columns = [batch[_HOUSEHOLD], np.ones(len(batch), int), missed, row_hashes(batch, keys)]
        return pa.table(columns, [_HOUSEHOLD, "size", "log_missed", "hash"])

    def risks_of(households: pa.Table) -> Reals:
        return np.asarray(-np.expm1(households["log_missed"].to_numpy()))

    def figures(households: pa.Table) -> tuple[float, ...]:
        people, alike = households["size"].to_numpy(), households["alike"].to_numpy()
        risks, is_unique = risks_of(households), alike == 1
        without_id = np.asarray(pc.starts_with(households[_HOUSEHOLD], " ")).sum()
        counts = len(people), is_unique.sum(), people @ is_unique, without_id
        return alike.min(), risks.max(), people @ risks, *counts

    def record_columns(households: pa.Table) -> pa.Table:
        columns = [households[_HOUSEHOLD], risks_of(households), households["alike"]]
        return pa.table(columns, [_HOUSEHOLD, *HOUSEHOLD_COLUMNS])

    records = engine.map(with_household_id, records.numbers(), records)
    households = sum_by(engine, members, records, [_HOUSEHOLD], parts)
    compositions = count_by(engine, households, ["hash"], parts)
    compositions = engine.map(lambda part: part.rename_columns(["hash", "alike"]), compositions)
    households = join(engine, households, compositions, ["hash"], parts)  # each stays in its part

    fewest, highest, expected, *counts = zip(*engine.ask(figures, households), strict=True)
    count, unique, people_in_unique, without_id = (int(sum(by_part)) for by_part in counts)
    found = Households(
        households=count,
        unique=unique,
        people_in_unique=people_in_unique,
        fewest_alike=int(min(fewest)),
        expected_reidentifications=float(sum(expected)),
        highest_risk=float(max(highest)),
        rows_without_id=without_id,
    )
    if per_record:
        records = join(engine, records, engine.map(record_columns, households), [_HOUSEHOLD], parts)
    return found, records
