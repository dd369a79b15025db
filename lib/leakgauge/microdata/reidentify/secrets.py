"""How much a class gives away of a sensitive column: l-diversity and t-closeness."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from leakgauge.arrays import Codes, Counts, Flags, Reals
from leakgauge.engines.engine import Engine, PieceAndAnswer
from leakgauge.engines.tables import inner_join, join, with_size
from leakgauge.microdata.cells import TidyTable, is_known, with_cells
from leakgauge.microdata.headings import column_name
from leakgauge.microdata.reidentify.classes import (
    GIVES_SECRET,
    Classes,
    People,
    gives_secret,
    list_memberships,
)
from leakgauge.microdata.sums import add_up, send_sums, sum_by
from leakgauge.tables.numbers import numbers_in

MAX_ORDERED_VALUES = 100_000  # a secret with more numbers than this is compared as text is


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


def only_secret(heading: str) -> str:
    """The column of the classes that holds a class's secret, or null unless it has just one."""
    return f"only_{column_name(heading)}"


def measure_secret(
    engine: Engine, table: TidyTable, classes: Classes, people: People | None, heading: str
) -> tuple[Diversity, Classes]:
    """The figures of one sensitive column, and the classes with what each gives away of it."""
    keys, secret, parts = classes.keys, column_name(heading), classes.parts
    names = [*keys, secret]

    def known_values(values: pa.Table) -> pa.Table:
        return values.filter(is_known(values[secret]))

    def count(values: pa.Table) -> Counts:
        sizes = known_values(values)["size"].to_numpy()
        return np.array([len(sizes), sizes.sum()])

    def overall_shares(values: pa.Table) -> pa.Table:
        """Each secret's share of the whole table."""
        shares = values["size"].to_numpy() / max(rows, 1)
        return pa.table({secret: values[secret], "overall": shares})

    # A pair is a class and a secret. Its `size` is its rows, and it lies in its class's part.
    pairs = sum_by(engine, lambda batch: with_size(batch.select(names)), table.batches, keys, parts)
    values = sum_by(engine, lambda part: part.select([secret, "size"]), pairs, [secret], parts)
    distinct, rows = engine.reduce(count, np.add, values).tolist()
    ordered = None
    if secret in table.numbers and 2 < distinct <= MAX_ORDERED_VALUES:
        ordered = pa.concat_tables(engine.ask(known_values, values))
        ordered = ordered.take(np.argsort(numbers_in(ordered[secret])))
    else:
        pairs = join(engine, pairs, engine.map(overall_shares, values), [secret], parts)

    measured = engine.map(partial(_measure_part, keys, heading, ordered), classes.tables, pairs)
    distinct_l, entropy_l, distances, with_one, without = zip(*measured.answers, strict=True)
    diversity = Diversity(
        distinct_l=min(distinct_l),
        entropy_l=min(entropy_l),
        t_closeness=max(distances) if rows else None,
        distance="equal" if ordered is None else "ordered",
        rows_with_one_secret=sum(with_one),
        classes_without_secret=sum(without),
        missing_secrets=table.rows - rows,
    )
    if people:
        memberships = list_memberships(engine, table, names, people.column, parts)
        holders = send_sums(
            engine, lambda part: part.select([*names, "size"]), memberships, keys, parts
        )
        measured = engine.map(partial(_flag_shared_secrets, keys, secret), measured, holders)
    return diversity, replace(classes, tables=measured)


def _measure_part(
    keys: Sequence[str], heading: str, ordered: pa.Table | None, classes: pa.Table, pairs: pa.Table
) -> PieceAndAnswer[pa.Table]:
    """One part's classes with their only secrets, and their figures.

    `ordered` has the whole table's secrets in rising order with their rows, if ranks count.
    Otherwise each pair has its secret's `overall` share.
    """
    secret = column_name(heading)
    pairs = _with_class_numbers(pairs, classes, keys)
    known = pairs.filter(is_known(pairs[secret]))
    class_of_pair, counts = known["class"].to_numpy(), known["size"].to_numpy()

    def per_class(amounts: NDArray[np.number] | None) -> NDArray[np.number]:
        return np.bincount(class_of_pair, amounts, len(classes))

    values = per_class(None)
    shares = counts / per_class(counts)[class_of_pair]
    entropy_l = np.exp(-per_class(shares * np.log(shares))) * (values > 0)
    if ordered is None:
        gaps = np.maximum(shares - known["overall"].to_numpy(), 0)
    else:
        ranks = pc.index_in(known[secret], ordered[secret].combine_chunks()).to_numpy()
        cumulative = ordered["size"].to_numpy().cumsum()
        gaps = _ordered_gaps(cumulative / cumulative[-1], class_of_pair, ranks, counts)
    figures = (
        int(values.min()),
        float(entropy_l.min()),
        float(per_class(gaps).max()),
        int(pairs["size"].to_numpy() @ (values == 1)[pairs["class"].to_numpy()]),
        int((values == 0).sum()),
    )
    only_pair = np.zeros(len(classes), int)
    only_pair[class_of_pair] = np.arange(len(known))
    secrets = known[secret].take(pa.array(only_pair, mask=values != 1))
    classes = _flagged(classes, values == 1).append_column(only_secret(heading), secrets)
    return PieceAndAnswer(classes, figures)


def _flag_shared_secrets(
    keys: Sequence[str], secret: str, classes: pa.Table, mail: list[pa.Table]
) -> pa.Table:
    """Flag the classes in which all the people hold one secret, whatever else they hold.

    The `mail` has the pairs of a class and a secret, with the number of people who hold it.
    """
    pairs = _with_class_numbers(add_up(*mail), classes, keys)
    pairs = pairs.filter(is_known(pairs[secret]))
    most_holders = np.zeros(len(classes), np.int64)
    np.maximum.at(most_holders, pairs["class"].to_numpy(), pairs["size"].to_numpy())
    return _flagged(classes, most_holders == classes["size"].to_numpy())


def _with_class_numbers(pairs: pa.Table, classes: pa.Table, keys: Sequence[str]) -> pa.Table:
    numbered = classes.select(keys).append_column("class", pa.array(np.arange(len(classes))))
    return inner_join(pairs, numbered, keys)


def _flagged(classes: pa.Table, gives_this_secret: Flags) -> pa.Table:
    return with_cells(classes, {GIVES_SECRET: gives_secret(classes) | gives_this_secret})


def _ordered_gaps(cumulative: Reals, class_of_pair: Counts, ranks: Codes, counts: Counts) -> Reals:
    """Each pair's part of its class's earth mover's distance from the whole table.

    That distance is the area between two cumulative curves: the class's and the table's. The
    class's is flat from one of its values to the next, so a pair's part is the area over that
    stretch, on either side of where the curves cross. A class's first pair also gets the area
    before it.
    """
    order = np.lexsort(np.stack([ranks, class_of_pair]))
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
