"""Which keys expose most, which change to one key helps most, and a rough estimate by region."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations
from math import comb, exp, floor, log, log1p, log10, prod

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from leakgauge.caveats import Caveat, note
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.engines.tables import Tables, text_hashes, with_size
from leakgauge.microdata.cells import MISSING, SUPPRESSED, respell
from leakgauge.microdata.headings import column_name, column_names
from leakgauge.microdata.reidentify.classes import Classes
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.microdata.sums import (
    LabelledTables,
    add_up,
    add_up_labelled,
    count_classes,
    send_labelled_sums,
)
from leakgauge.tables.numbers import numbers_in

MAX_COMBINATIONS = 200
MAX_BANDS = 16
RARE = 0.05  # values that a smaller share of the rows have are merged by the remedy
VARIANTS_PER_PASS = 40
MAX_REGIONS = 100
MIN_REGION_ROWS = 10  # a smaller region's name could point at a person

# In parts, and for each key: each `value`, its rows as `size`, and how many of those are `unique`.
ValueCounts = Pieces[dict[str, pa.Table]]


@dataclass(frozen=True)
class KeyDistribution:
    """The distribution of one key, and how it could be made coarser."""

    heading: str
    values: int  # how many are distinct
    collision: float  # the chance that two rows have the same value
    span: float | None  # highest minus lowest, if it is an ordered key of numbers
    common: list[str]  # the values that are not RARE

    @property
    def name(self) -> str:
        return column_name(self.heading)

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
class RegionEstimate:
    """A region's rows, and two rough estimates of the share of its population who are unique."""

    region: str | None
    rows: int
    unique_rows: int
    population: float
    if_uniform: float  # if all combinations of the keys' values were equally likely
    if_independent: float  # if the keys were independent


@dataclass(frozen=True)
class _Variant:
    """A set of keys to count the classes on, of which one may be coarsened."""

    keys: Sequence[KeyDistribution]
    change: str | None = None
    information_loss: float | None = None
    coarsened: KeyDistribution | None = None


def study_keys(
    engine: Engine, classes: Classes, numbers: Collection[str], settings: ReidentifySettings
) -> tuple[list[KeyUniqueness], list[KeyUniqueness], list[RegionEstimate]]:
    """Combinations of keys, the most exposing first; changes, the most helpful first; and regions.

    `numbers` names the columns that hold numbers.
    """
    names, parts, is_keyless = classes.keys, classes.parts, classes.is_keyless

    def values_in(part: pa.Table) -> LabelledTables[str]:
        unique = pc.equal(part["size"], 1).cast(pa.int64())
        for name in names:
            yield name, pa.table({"value": part[name], "size": part["size"], "unique": unique})

    def exposure(variant: KeyUniqueness) -> tuple[int, int, int]:
        return variant.unique_rows, variant.rows_under_5, variant.classes

    keyed = classes.tables
    if classes.keyless_rows:
        keyed = engine.map(lambda part: part.filter(~is_keyless(part)), keyed)
    values = engine.map(add_up_labelled, send_labelled_sums(engine, values_in, keyed, parts))
    ordered = set(column_names(settings.ordered)).intersection(numbers)
    keys = _describe_keys(engine, values, settings.keys, ordered, classes.rows)
    variants = [*_combinations(keys, settings.combination_size), *_changes(engine, values, keys)]
    results = list(_count_variants(engine, keyed, variants, parts))
    return (
        sorted((result for result in results if not result.change), key=exposure, reverse=True),
        sorted((result for result in results if result.change), key=exposure),
        _estimate_regions(engine, values, keys, classes, settings),
    )


def band_caveats(ordered: Sequence[str], numbers: Collection[str]) -> Iterator[Caveat]:
    for heading in ordered:
        if column_name(heading) not in numbers:
            yield note(
                f"{heading!r} is in --ordered but does not hold only plain numbers, so putting it "
                "in bands was not tried as a remedy. If some cells mean no answer, name them with "
                "--missing."
            )


def _describe_keys(
    engine: Engine,
    values: ValueCounts,
    headings: Sequence[str],
    numbers: Collection[str],
    rows: int,
) -> list[KeyDistribution]:
    """`numbers` names the keys that hold numbers whose order means something."""

    def describe(name: str, counted: pa.Table) -> tuple[int, float, list[float], list[str]]:
        sizes = counted["size"].to_numpy()
        known = numbers_in(counted["value"]) if name in numbers else np.empty(0)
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


def _combinations(keys: Sequence[KeyDistribution], largest: int) -> list[_Variant]:
    variants: list[_Variant] = []
    for count in range(1, min(largest, len(keys)) + 1):
        if len(variants) + comb(len(keys), count) > MAX_COMBINATIONS:
            break
        variants += map(_Variant, combinations(keys, count))
    return variants


def _changes(
    engine: Engine, values: ValueCounts, keys: Sequence[KeyDistribution]
) -> Iterator[_Variant]:
    """Removing each key, and coarsening it.

    A coarsened cell loses the share of the key's other values that it is merged with.
    """

    def merge(part: dict[str, pa.Table]) -> list[tuple[str, pa.Table]]:
        merged = []
        for key in keys:
            if key.coarsening and (exact := part.get(key.name)) is not None:
                into = with_size(pa.table({"into": respell(exact["value"], key.coarsen)}))
                merged.append((key.heading, add_up(into.append_column("rows", exact["size"]))))
        return merged

    merged = add_up_labelled(table for part in engine.ask(merge, values) for table in part)
    for key in keys:
        others = [other for other in keys if other is not key]
        yield _Variant(others, f"remove {key.heading}", 1 / len(keys))
        if key.coarsening:
            sizes, rows = (merged[key.heading][name].to_numpy() for name in ("size", "rows"))
            loss = float((sizes - 1) @ rows / rows.sum() / (key.values - 1))
            yield _Variant(keys, key.coarsening, loss / len(keys), coarsened=key)


def _count_variants(
    engine: Engine, classes: Tables, variants: Sequence[_Variant], parts: int
) -> Iterator[KeyUniqueness]:
    for first in range(0, len(variants), VARIANTS_PER_PASS):
        batch = variants[first : first + VARIANTS_PER_PASS]
        counts = count_classes(engine, partial(_hashed, batch), len(batch), classes, parts)
        for variant, count in zip(batch, counts, strict=True):
            figures = count.classes, count.unique_rows, count.rows_under_5
            headings = [key.heading for key in variant.keys]
            yield KeyUniqueness(headings, variant.change, *figures, variant.information_loss)


def _hashed(variants: Sequence[_Variant], classes: pa.Table) -> Iterator[pa.Table]:
    """For each variant, a hash that is equal for the classes that it merges."""

    @cache
    def hashes_of(name: str) -> NDArray[np.uint64]:
        return text_hashes(name, classes[name])

    for variant in variants:
        hashes = np.zeros(len(classes), np.uint64)
        for key in variant.keys:
            if key is variant.coarsened:
                hashes += text_hashes(key.name, respell(classes[key.name], key.coarsen))
            else:
                hashes += hashes_of(key.name)
        yield pa.table({"hash": hashes, "size": classes["size"]})


def _estimate_regions(
    engine: Engine,
    values: ValueCounts,
    keys: Sequence[KeyDistribution],
    classes: Classes,
    settings: ReidentifySettings,
) -> list[RegionEstimate]:
    """The rough estimates for the largest regions, or for the whole table without --region."""
    column = column_name(settings.region) if settings.region else None
    others = [key for key in keys if key.name != column]
    distinct, collisions = [key.values for key in others], [key.collision for key in others]

    def largest(part: dict[str, pa.Table]) -> list[tuple[str, int, int]]:
        if column not in part:
            return []
        shown = part[column].filter(pc.field("size") >= MIN_REGION_ROWS)
        top = shown.sort_by([("size", "descending"), ("value", "ascending")])[:MAX_REGIONS]
        return [tuple(row.values()) for row in top.to_pylist()]

    def estimate(region: str | None, rows: int, unique_rows: int) -> RegionEstimate:
        population = rows / (settings.sampling_fraction or 1)
        shares = rough_unique_shares(population, distinct, collisions)
        return RegionEstimate(region, rows, unique_rows, population, *shares)

    if column is None:
        return [estimate(None, classes.rows, classes.sizes.get(1, 0))]
    regions = (region for part in engine.ask(largest, values) for region in part)
    by_size = sorted(regions, key=lambda region: (-region[1], region[0]))
    return [estimate(*region) for region in by_size[:MAX_REGIONS]]


def rough_unique_shares(
    population: float, distinct: Sequence[int], collisions: Sequence[float]
) -> list[float]:
    """Two back-of-the-envelope shares of unique people, from each key's own distribution.

    The first supposes that every combination of values is equally likely, and the second only that
    the keys are independent. `distinct` has each key's number of values, and `collisions` the
    chance that two people share it. Both treat everyone as the average person, while it is the
    unusual people who are unique.
    """
    chances = exp(-sum(map(log, distinct))), prod(collisions)
    return [exp((population - 1) * log1p(-p)) if p < 1 else float(population <= 1) for p in chances]
