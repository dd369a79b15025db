"""How much a class gives away of a sensitive column: l-diversity and t-closeness."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.engines.engine import Answered, Engine
from leakgauge.engines.tables import Tables, by_keys, count_by, inner_join, join, summed, with_size
from leakgauge.microdata.cells import TidyTable, as_numbers, is_known

MAX_ORDERED_VALUES = 100_000

Reals = NDArray[np.float64]


@dataclass(frozen=True)
class Diversity:
    """Missing secrets are no value, so a class that has only those has an l of 0."""

    distinct_l: int
    entropy_l: float
    t_closeness: float | None
    distance: str  # ordered for numbers, and otherwise equal
    rows_with_one_secret: int  # in classes whose known secrets are all the same
    classes_without_secret: int
    missing_secrets: int


@dataclass(frozen=True, eq=False)
class _Overall:
    """The known secrets of the whole table."""

    rows: int
    numbers: Reals | None  # ascending, if distances go by their ranks
    curve: Reals | None  # the share of the rows up to each of them


def measure_diversity(
    engine: Engine, table: TidyTable, keys: Sequence[str], secret: str, parts: int
) -> tuple[Diversity, Tables]:
    """Also, in parts: each class's keys, and its secret if it has just one."""
    counted = count_by(engine, table.batches, [secret], parts)
    overall = _overall(engine, counted, secret, secret in table.numbers)
    lookup = engine.map(lambda own: own.rename_columns([secret, "overall"]), counted)
    columns = [*keys, secret, "overall"]

    def send(rows: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        return by_keys(summed([with_size(rows.select(columns))], columns, "size"), keys, parts)

    pairs = engine.send(send, join(engine, table.batches, lookup, [secret], parts))
    classes = engine.map(partial(_measure, keys, secret, overall), pairs)
    least, entropy_l, t, uniform, empty = zip(*classes.answers, strict=True)
    diversity = Diversity(
        min(least),
        min(entropy_l),
        max(t) if overall.rows else None,
        "equal" if overall.numbers is None else "ordered",
        sum(uniform),
        sum(empty),
        table.rows - overall.rows,
    )
    return diversity, classes


def _overall(engine: Engine, counted: Tables, secret: str, holds_numbers: bool) -> _Overall:
    def known(own: pa.Table) -> pa.Table:
        return own.filter(is_known(own[secret]))

    def sizes(own: pa.Table) -> NDArray[np.int64]:
        return np.array([len(known(own)), known(own)["size"].to_numpy().sum()])

    values, rows = engine.reduce(sizes, np.add, counted).tolist()
    if not (holds_numbers and 2 < values <= MAX_ORDERED_VALUES):
        return _Overall(rows, None, None)
    every = pa.concat_tables(engine.ask(known, counted))
    order = np.argsort(numbers := as_numbers(every[secret]))
    return _Overall(rows, numbers[order], every["size"].to_numpy()[order].cumsum() / rows)


def _measure(
    keys: Sequence[str], secret: str, overall: _Overall, received: list[pa.Table]
) -> Answered[pa.Table]:
    pairs = summed(received, [*keys, secret, "overall"], "size")
    classes = summed([pairs], keys, "size")
    numbered = classes.select(keys).append_column("class", pa.array(np.arange(len(classes))))
    known = inner_join(pairs.filter(is_known(pairs[secret])), numbered, keys)
    owners, counts = known["class"].to_numpy(), known["size"].to_numpy()

    def per_class(amounts: NDArray[np.number] | None) -> NDArray[np.number]:
        return np.bincount(owners, amounts, len(classes))

    values, shares = per_class(None), counts / per_class(counts)[owners]
    entropy_l = np.exp(-per_class(shares * np.log(shares))) * (values > 0)
    if overall.numbers is None or overall.curve is None:
        gaps = np.maximum(shares - known["overall"].to_numpy() / max(overall.rows, 1), 0)
    else:
        ranks = np.searchsorted(overall.numbers, as_numbers(known[secret]))
        gaps = _ordered_gaps(overall.curve, owners, ranks, counts)
    only = np.zeros(len(classes), int)
    only[owners] = np.arange(len(known))
    secrets = known[secret].take(pa.array(only, mask=values != 1))
    figures = (
        int(values.min()),
        float(entropy_l.min()),
        float(per_class(gaps).max()),
        int(classes["size"].to_numpy()[values == 1].sum()),
        int((values == 0).sum()),
    )
    return Answered(classes.select(keys).append_column(secret, secrets), figures)


def _ordered_gaps(
    curve: Reals, owners: NDArray[np.int64], ranks: NDArray[np.intp], counts: NDArray[np.int64]
) -> Reals:
    """A value's part of its class's earth mover's distance: from it to the class's next value."""
    order = np.lexsort([ranks, owners])
    owners, first, counts = owners[order], ranks[order], counts[order]
    is_first, is_last = np.diff(owners, prepend=-1) > 0, np.diff(owners, append=-1) != 0
    last = np.where(is_last, len(curve), np.roll(first, -1))
    totals = np.bincount(owners, counts)
    height = (counts.cumsum() - (totals.cumsum() - totals)[owners]) / totals[owners]
    areas = np.concatenate([[0], np.cumsum(curve)])
    crossing = np.clip(np.searchsorted(curve, height), first, last)
    between = (
        height * (2 * crossing - first - last) + areas[first] + areas[last] - 2 * areas[crossing]
    )
    gaps = np.empty(len(order))
    gaps[order] = (between + is_first * areas[first]) / (len(curve) - 1)
    return gaps
