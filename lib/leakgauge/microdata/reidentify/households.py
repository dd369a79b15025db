"""What a household's id adds: whoever finds one member finds all, and its make-up may be unique."""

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

COLUMNS = ("household_risk", "households_alike")  # that each record gets
_OWN = "household"
_SUMS = ("size", "log_missed", "hash")


@dataclass(frozen=True)
class Households:
    """A household's composition is the keys of all its members, in any order."""

    households: int
    unique: int  # by their composition
    people_in_unique: int
    fewest_alike: int  # households with one composition
    expected_reidentifications: float
    highest_risk: float
    rows_without_id: int  # each of which is taken for a household


def measure_households(
    engine: Engine, records: Tables, keys: Sequence[str], column: str, parts: int, per_record: bool
) -> tuple[Households, Tables | None]:
    """The records have their individual risks. `per_record` gives them back with the COLUMNS."""

    def name(piece: int, own: pa.Table) -> pa.Table:
        """Rows without an id each get one that starts with a space, as no user's does."""
        places = pa.array(np.arange(len(own))).cast(pa.string())
        made_up = pc.binary_join_element_wise(f" {piece}", places, " ")
        return own.append_column(_OWN, pc.if_else(is_known(own[column]), own[column], made_up))

    def send(own: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        with np.errstate(divide="ignore"):  # a member who is sure to be found
            missed = np.log1p(-own[RISK].to_numpy())
        members = pa.table({_OWN: own[_OWN], "log_missed": missed, "hash": row_hashes(own, keys)})
        return by_keys(summed([with_size(members)], [_OWN], *_SUMS), [_OWN], parts)

    def compose(received: list[pa.Table]) -> pa.Table:
        own = summed(received, [_OWN], *_SUMS)
        columns = [own[_OWN], own["size"], -np.expm1(own["log_missed"].to_numpy())]
        return pa.table([*columns, own["hash"]], [_OWN, "people", COLUMNS[0], "hash"])

    named = engine.map(name, records.numbers(), records)
    composed = engine.map(compose, engine.send(send, named))
    alike = count_by(engine, composed, ["hash"], parts)
    households = join(engine, composed, alike, ["hash"], parts)  # each stays in its part

    found = np.array(engine.ask(_figures, households))
    count, unique, exposed, nameless = (int(own) for own in found[:, :4].sum(axis=0))
    expected, highest, fewest = found[:, 4].sum(), found[:, 5].max(), found[:, 6].min()
    figures = Households(
        count, unique, exposed, int(fewest), float(expected), float(highest), nameless
    )
    if not per_record:
        return figures, None
    lookup = engine.map(
        lambda own: own.select([_OWN, COLUMNS[0], "size"]).rename_columns([_OWN, *COLUMNS]),
        households,
    )
    return figures, join(engine, named, lookup, [_OWN], parts)


def _figures(households: pa.Table) -> NDArray[np.float64]:
    people, risks, alike = (households[name].to_numpy() for name in ("people", COLUMNS[0], "size"))
    nameless = np.asarray(pc.starts_with(households[_OWN], " ")).sum()
    counts = len(people), (alike == 1).sum(), people[alike == 1].sum(), nameless
    return np.array([*counts, people @ risks, risks.max(), alike.min()])
