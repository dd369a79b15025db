"""How much a class gives away of a sensitive column: l-diversity and t-closeness."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.engines.engine import Engine, PieceAndAnswer
from leakgauge.engines.tables import Tables, by_keys, count_by, inner_join, join, summed, with_size
from leakgauge.microdata.arrays import Reals
from leakgauge.microdata.cells import TidyTable, as_numbers, is_known

MAX_ORDERED_VALUES = 100_000


@dataclass(frozen=True)
class Diversity:
    """The figures of one sensitive column.

    A missing secret is not a value, so a class that has only missing ones has an l of 0.
    """

    distinct_l: int  # the fewest distinct values in a class
    entropy_l: float  # the least exp(entropy) of a class's values
    t_closeness: float | None  # the largest distance of a class's values from the whole table's
    distance: str  # "ordered" if numbers are compared by rank, and otherwise "equal"
    rows_with_one_secret: int  # in classes whose known secrets are all the same
    classes_without_secret: int
    missing_secrets: int


@dataclass(frozen=True, eq=False)
class _SecretDistribution:
    """The known secrets of the whole table."""

    rows: int
    numbers: Reals | None  # ascending, if distances go by their ranks
    cumulative: Reals | None  # the cumulative share of the rows at each of those numbers


def measure_diversity(
    engine: Engine, table: TidyTable, keys: Sequence[str], secret: str, parts: int
) -> tuple[Diversity, Tables]:
    """The figures of one sensitive column, and a table of the classes.

    That table has each class's keys, and its secret if it has only one.
    """
    counted = count_by(engine, table.batches, [secret], parts)
    overall = _secret_distribution(engine, counted, secret, secret in table.numbers)
    lookup = engine.map(lambda part: part.rename_columns([secret, "overall"]), counted)
    columns = [*keys, secret, "overall"]

    def send(rows: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        return by_keys(summed([with_size(rows.select(columns))], columns, "size"), keys, parts)

    pairs = engine.send(send, join(engine, table.batches, lookup, [secret], parts))
    classes = engine.map(partial(_measure_classes, keys, secret, overall), pairs)
    distinct_l, entropy_l, distances, rows_with_one_secret, classes_without_secret = zip(
        *classes.answers, strict=True
    )
    diversity = Diversity(
        min(distinct_l),
        min(entropy_l),
        max(distances) if overall.rows else None,
        "equal" if overall.numbers is None else "ordered",
        sum(rows_with_one_secret),
        sum(classes_without_secret),
        table.rows - overall.rows,
    )
    return diversity, classes


def _secret_distribution(
    engine: Engine, counted: Tables, secret: str, holds_numbers: bool
) -> _SecretDistribution:
    def known(part: pa.Table) -> pa.Table:
        return part.filter(is_known(part[secret]))

    def sizes(part: pa.Table) -> NDArray[np.int64]:
        return np.array([len(known(part)), known(part)["size"].to_numpy().sum()])

    values, rows = engine.reduce(sizes, np.add, counted).tolist()
    if not (holds_numbers and 2 < values <= MAX_ORDERED_VALUES):
        return _SecretDistribution(rows, None, None)
    every = pa.concat_tables(engine.ask(known, counted))
    order = np.argsort(numbers := as_numbers(every[secret]))
    return _SecretDistribution(
        rows, numbers[order], every["size"].to_numpy()[order].cumsum() / rows
    )


def _measure_classes(
    keys: Sequence[str], secret: str, overall: _SecretDistribution, received: list[pa.Table]
) -> PieceAndAnswer[pa.Table]:
    """The figures of the classes in one part, from their pairs of a class and a secret."""
    pairs = summed(received, [*keys, secret, "overall"], "size")
    classes = summed([pairs], keys, "size")
    numbered = classes.select(keys).append_column("class", pa.array(np.arange(len(classes))))
    known = inner_join(pairs.filter(is_known(pairs[secret])), numbered, keys)
    class_of_pair = known["class"].to_numpy()
    counts = known["size"].to_numpy()

    def per_class(amounts: NDArray[np.number] | None) -> NDArray[np.number]:
        return np.bincount(class_of_pair, amounts, len(classes))

    values = per_class(None)
    shares = counts / per_class(counts)[class_of_pair]
    entropy_l = np.exp(-per_class(shares * np.log(shares))) * (values > 0)
    if overall.numbers is None or overall.cumulative is None:
        gaps = np.maximum(shares - known["overall"].to_numpy() / max(overall.rows, 1), 0)
    else:
        ranks = np.searchsorted(overall.numbers, as_numbers(known[secret]))
        gaps = _ordered_gaps(overall.cumulative, class_of_pair, ranks, counts)
    only_pair = np.zeros(len(classes), int)
    only_pair[class_of_pair] = np.arange(len(known))
    secrets = known[secret].take(pa.array(only_pair, mask=values != 1))
    figures = (
        int(values.min()),
        float(entropy_l.min()),
        float(per_class(gaps).max()),
        int(classes["size"].to_numpy()[values == 1].sum()),
        int((values == 0).sum()),
    )
    return PieceAndAnswer(classes.select(keys).append_column(secret, secrets), figures)


def _ordered_gaps(
    cumulative: Reals,
    class_of_pair: NDArray[np.int64],
    ranks: NDArray[np.intp],
    counts: NDArray[np.int64],
) -> Reals:
    """Each pair's part of its class's earth mover's distance from the whole table.

    That distance is the area between two cumulative curves: the class's and the table's. The
    class's is flat from one of its values to the next, so a pair's part is the area over that
    stretch, on either side of where the curves cross. A class's first pair also gets the area
    before it.
    """
    order = np.lexsort([ranks, class_of_pair])
    class_of_pair = class_of_pair[order]
    first = ranks[order]
    counts = counts[order]
    is_first = np.diff(class_of_pair, prepend=-1) > 0
    is_last = np.diff(class_of_pair, append=-1) != 0
    last = np.where(is_last, len(cumulative), np.roll(first, -1))
    totals = np.bincount(class_of_pair, counts)
    height = (counts.cumsum() - (totals.cumsum() - totals)[class_of_pair]) / totals[class_of_pair]
    areas = np.concatenate([[0], np.cumsum(cumulative)])
    crossing = np.clip(np.searchsorted(cumulative, height), first, last)
    between = (
        height * (2 * crossing - first - last) + areas[first] + areas[last] - 2 * areas[crossing]
    )
    gaps = np.empty(len(order))
    gaps[order] = (between + is_first * areas[first]) / (len(cumulative) - 1)
    return gaps
