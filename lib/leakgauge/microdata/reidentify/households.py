"""What publishing a household id adds to the risk.

Whoever finds one member finds them all. And a household's composition, which is the keys of all its
members, may be unique even if no member is.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import Tables, by_keys, count_by, join, row_hashes, summed, with_size
from leakgauge.microdata.cells import is_known
from leakgauge.microdata.reidentify.weights import RISK

HOUSEHOLD_RISK = "household_risk"
COLUMNS = (HOUSEHOLD_RISK, "households_alike")  # that are added to each record
_HOUSEHOLD = "household"
_SUMS = ("size", "log_missed", "hash")  # added up over a household's members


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


def measure_households(
    engine: Engine, records: Tables, keys: Sequence[str], column: str, parts: int, per_record: bool
) -> tuple[Households, Tables | None]:
    """The households' figures, from records that have their individual risks.

    With `per_record`, the records are returned too, with the COLUMNS added.
    """

    def with_household_id(piece: int, batch: pa.Table) -> pa.Table:
        """Rows without an id each get a made-up one. It starts with a space, as no real id does."""
        places = pa.array(np.arange(len(batch))).cast(pa.string())
        made_up = pc.binary_join_element_wise(f" {piece}", places, " ")
        return batch.append_column(
            _HOUSEHOLD, pc.if_else(is_known(batch[column]), batch[column], made_up)
        )

    def send(batch: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        # The logs add up to that of the chance that no member is found, and the hashes add up to
        # one of the composition, whatever the members' order.
        with np.errstate(divide="ignore"):  # a member who is sure to be found
            missed = np.log1p(-batch[RISK].to_numpy())
        members = pa.table(
            {_HOUSEHOLD: batch[_HOUSEHOLD], "log_missed": missed, "hash": row_hashes(batch, keys)}
        )
        return by_keys(summed([with_size(members)], [_HOUSEHOLD], *_SUMS), [_HOUSEHOLD], parts)

    def compose(received: list[pa.Table]) -> pa.Table:
        totals = summed(received, [_HOUSEHOLD], *_SUMS)
        columns = [totals[_HOUSEHOLD], totals["size"], -np.expm1(totals["log_missed"].to_numpy())]
        return pa.table([*columns, totals["hash"]], [_HOUSEHOLD, "people", HOUSEHOLD_RISK, "hash"])

    named = engine.map(with_household_id, records.numbers(), records)
    composed = engine.map(compose, engine.send(send, named))
    alike = count_by(engine, composed, ["hash"], parts)
    households = join(engine, composed, alike, ["hash"], parts)  # each stays in its part

    by_part = np.array(engine.ask(_figures, households))
    count, unique, exposed, rows_without_id = (int(total) for total in by_part[:, :4].sum(axis=0))
    expected = by_part[:, 4].sum()
    highest = by_part[:, 5].max()
    fewest = by_part[:, 6].min()
    figures = Households(
        count, unique, exposed, int(fewest), float(expected), float(highest), rows_without_id
    )
    if not per_record:
        return figures, None
    lookup = engine.map(
        lambda part: part.select([_HOUSEHOLD, HOUSEHOLD_RISK, "size"]).rename_columns(
            [_HOUSEHOLD, *COLUMNS]
        ),
        households,
    )
    return figures, join(engine, named, lookup, [_HOUSEHOLD], parts)


def _figures(households: pa.Table) -> NDArray[np.float64]:
    people, risks, alike = (
        households[name].to_numpy() for name in ("people", HOUSEHOLD_RISK, "size")
    )
    rows_without_id = np.asarray(pc.starts_with(households[_HOUSEHOLD], " ")).sum()
    counts = len(people), (alike == 1).sum(), people[alike == 1].sum(), rows_without_id
    return np.array([*counts, people @ risks, risks.max(), alike.min()])
