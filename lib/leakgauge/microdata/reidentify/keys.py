"""Which keys expose most, and which change to one key helps most."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations
from math import comb, floor, log10

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from leakgauge.engines.engine import Engine, Pieces
from leakgauge.engines.tables import Tables, by_hash, by_keys, summed, text_hashes, with_size
from leakgauge.microdata.cells import MISSING, SUPPRESSED, as_numbers, respell
from leakgauge.microdata.headings import column_name

MAX_COMBINATIONS = 200
MAX_BANDS = 16
RARE = 0.05  # values that a smaller share of the rows have are merged by the remedy
VARIANTS_PER_PASS = 40

# For each key, a table of its values: `value`, its rows as `size`, and how many of those are
# `unique`.
ValueCounts = Pieces[
    dict[str, pa.Table]
]  # in parts, for each key: `value`, `size` and `unique` rows


@dataclass(frozen=True)
class KeyDistribution:
    """The distribution of one key, and how it could be made coarser."""

    heading: str
    values: int  # how many are distinct
    collision: float  # the chance that two rows have the same value
    span: float | None  # highest minus lowest, if it is an ordered key of numbers
    common: list[str]  # the values that are not RARE

    @property
    def band_width(self) -> float | None:
        """A round width for bands of its numbers, or None if bands make no sense."""
        if self.values < 6 or not self.span:
            return None
        least = self.span / min(MAX_BANDS, self.values // 2)
        unit = 10.0 ** floor(log10(least))
        return next(step * unit for step in (1, 2, 5, 10) if step * unit >= least)

    @property
    def coarsening(self) -> str | None:
        """The remedy in words: ordered numbers go into bands, and other rare values are merged."""
        if self.band_width:
            return f"put {self.heading} in bands of {self.band_width:,.12g}"
        if self.span is None and self.common and self.values - len(self.common) >= 2:
            return f"merge the values of {self.heading} under {RARE:.0%}"
        return None

    def coarsen(self, text: str) -> str:
        """A value's stand-in after that remedy."""
        if not (width := self.band_width):
            return text if text in self.common else "\0"
        return text if text in (MISSING, SUPPRESSED) else str(floor(float(text) / width))


@dataclass(frozen=True)
class KeyUniqueness:
    """How many rows stand out on some of the keys, perhaps after a `change` to one."""

    keys: list[str]
    change: str | None
    classes: int
    unique_rows: int
    rows_under_5: int
    information_loss: float | None = None  # of a change, as `anonymize` measures it


@dataclass(frozen=True)
class _KeyVariant:
    """A set of keys to count the classes on, of which one may be coarsened."""

    keys: Sequence[KeyDistribution]
    change: str | None = None
    coarsened: KeyDistribution | None = None
    information_loss: float | None = None


def count_values(engine: Engine, classes: Tables, names: Sequence[str], parts: int) -> ValueCounts:
    def send(classes: pa.Table) -> Iterator[tuple[int, tuple[str, pa.Table]]]:
        unique = pc.equal(classes["size"], 1).cast(pa.int64())
        for name in names:
            rows = pa.table({"value": classes[name], "size": classes["size"], "unique": unique})
            counted = summed([rows], ["value"], "size", "unique")
            yield from ((part, (name, piece)) for part, piece in by_keys(counted, ["value"], parts))

    def add(received: list[tuple[str, pa.Table]]) -> dict[str, pa.Table]:
        return {
            name: summed(
                [piece for key, piece in received if key == name], ["value"], "size", "unique"
            )
            for name in {name for name, _ in received}
        }

    return engine.map(add, engine.send(send, classes))


def describe_keys(
    engine: Engine, values: ValueCounts, headings: Sequence[str], numbers: frozenset[str], rows: int
) -> list[KeyDistribution]:
    """`numbers` names the keys that hold numbers whose order means something."""

    def describe(name: str, counted: pa.Table) -> tuple[int, float, list[float], list[str]]:
        sizes = counted["size"].to_numpy()
        known = as_numbers(counted["value"]) if name in numbers else np.empty(0)
        known = known[~np.isnan(known)]
        ends = [float(known.min()), float(known.max())] if len(known) else []
        common = counted["value"].filter(sizes >= RARE * rows).to_pylist()
        return len(sizes), float(((sizes / rows) ** 2).sum()), ends, common

    parts = engine.ask(lambda part: {name: describe(name, part[name]) for name in part}, values)
    keys = []
    for heading, name in zip(headings, map(column_name, headings), strict=True):
        counts, collisions, ends, common = zip(*(p[name] for p in parts if name in p), strict=True)
        span = float(np.ptp(np.concatenate(ends))) if any(ends) else None
        texts = sorted(text for in_part in common for text in in_part)
        keys.append(KeyDistribution(heading, sum(counts), sum(collisions), span, texts))
    return keys


def rank_keys(
    engine: Engine,
    classes: Tables,
    values: ValueCounts,
    keys: Sequence[KeyDistribution],
    largest: int,
    parts: int,
) -> tuple[list[KeyUniqueness], list[KeyUniqueness]]:
    """Two lists: combinations of up to `largest` keys, and changes to a single key.

    The most exposing combination comes first, and so does the most helpful change.
    """
    variants: list[_KeyVariant] = []
    for count in range(1, min(largest, len(keys)) + 1):
        if len(variants) + comb(len(keys), count) > MAX_COMBINATIONS:
            break
        variants += map(_KeyVariant, combinations(keys, count))
    losses = _coarsening_losses(engine, values, [key for key in keys if key.coarsening])
    for key in keys:
        others = [other for other in keys if other is not key]
        variants.append(_KeyVariant(others, f"remove {key.heading}", None, 1 / len(keys)))
        if key.coarsening:
            variants.append(_KeyVariant(keys, key.coarsening, key, losses[key.heading] / len(keys)))

    results = []
    for first in range(0, len(variants), VARIANTS_PER_PASS):
        batch = variants[first : first + VARIANTS_PER_PASS]
        merged = engine.send(partial(_merge_classes, batch, parts), classes)
        counts = engine.reduce(partial(_count_classes, len(batch)), np.add, merged)
        engine.drop(merged)
        for variant, (count, unique, small) in zip(batch, counts.tolist(), strict=True):
            headings = [key.heading for key in variant.keys]
            loss = variant.information_loss
            results.append(KeyUniqueness(headings, variant.change, count, unique, small, loss))

    def exposure(variant: KeyUniqueness) -> tuple[int, int, int]:
        return variant.unique_rows, variant.rows_under_5, variant.classes

    return (
        sorted((variant for variant in results if not variant.change), key=exposure, reverse=True),
        sorted((variant for variant in results if variant.change), key=exposure),
    )


def _coarsening_losses(
    engine: Engine, values: ValueCounts, keys: Sequence[KeyDistribution]
) -> dict[str, float]:
    """For each key, the mean information loss of a cell when the key is coarsened.

    A cell loses the share of the key's other values that it is merged with.
    """

    def count(part: dict[str, pa.Table]) -> list[pa.Table]:
        merged = []
        for key in keys:
            if (counted := part.get(column_name(key.heading))) is not None:
                columns = {"into": respell(counted["value"], key.coarsen), "rows": counted["size"]}
                table = with_size(pa.table(columns | {"key": [key.heading] * len(counted)}))
                merged.append(summed([table], ["key", "into"], "size", "rows"))
        return merged

    if not keys:
        return {}
    parts = [table for tables in engine.ask(count, values) for table in tables]
    merged, losses = summed(parts, ["key", "into"], "size", "rows"), {}
    for key in keys:
        of_key = merged.filter(pc.field("key") == key.heading)
        others = of_key["size"].to_numpy() - 1
        rows = of_key["rows"].to_numpy()
        losses[key.heading] = float(others @ rows / rows.sum() / (key.values - 1))
    return losses


def _merge_classes(
    variants: Sequence[_KeyVariant], parts: int, classes: pa.Table
) -> Iterator[tuple[int, tuple[int, pa.Table]]]:
    """Merge the classes that are equal under each variant, and mail them by their hash.

    Among a billion classes, 64-bit hashes would merge less than one pair by mistake.
    """

    @cache
    def hashes_of(heading: str) -> NDArray[np.uint64]:
        return text_hashes(heading, classes[column_name(heading)])

    for index, variant in enumerate(variants):
        hashes = np.zeros(len(classes), np.uint64)
        for key in variant.keys:
            if key is variant.coarsened:
                coarse = respell(classes[column_name(key.heading)], key.coarsen)
                hashes += text_hashes(key.heading, coarse)
            else:
                hashes += hashes_of(key.heading)
        rows = summed([pa.table({"hash": hashes, "size": classes["size"]})], ["hash"], "size")
        yield from ((part, (index, piece)) for part, piece in by_hash(rows, parts))


def _count_classes(variants: int, received: list[tuple[int, pa.Table]]) -> NDArray[np.int64]:
    """For each variant: its classes, its unique rows, and its rows in classes under 5."""
    counts = np.zeros((variants, 3), np.int64)
    for index in {index for index, _ in received}:
        tables = [table for variant, table in received if variant == index]
        sizes = summed(tables, ["hash"], "size")["size"].to_numpy()
        counts[index] = len(sizes), (sizes == 1).sum(), sizes[sizes < 5].sum()
    return counts
