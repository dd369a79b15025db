"""Turning the texts that attributes hold into what an attack can compute with.

An attribute whose values are numbers, such as age, gets a `Scale` that puts them in order. It is
judged both as categories and by that order, so that no leak is missed where a code only looks like
a number.

The attributes that are published beside the audited one are coded as *traits*. A trait is one value
of one attribute, such as the job "nurse", and traits are numbered from the commonest down.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from leakgauge.arrays import Flags, Floats, Ids
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.engines.hashing import seeded_draws
from leakgauge.engines.tables import commonest, parts_for
from leakgauge.graph.chunks import Entries
from leakgauge.graph.network import Graph
from leakgauge.tables.numbers import likely_decimal, numbers_in, without_units

Numbers = NDArray[np.float64]

QUANTILES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
# A cut other than the median needs so many sampled people on each side, or the report's list of
# cuts could give away someone's extreme number.
MIN_BEYOND_CUT = 20
SAMPLED_ROWS = 10_000  # of an attribute, from which its scale is taken
MIN_NUMERIC_SHARE = 0.5  # of those rows must be numbers; the rest may be texts such as "unknown"
MIN_DISTINCT = 3
FEW_NUMBERS = 20  # up to so many distinct numbers, the attack on exact values serves for bands too

MAX_TRAITS = 100_000
# So many attributes get a column of their own. The rest count only by their traits.
MAX_ATTRIBUTES = 500
MAX_CELLS = 25_000_000  # in those columns, unless at least a quarter of the cells are filled
MISSING, RARE = -1, -2  # the codes for no value, and for a value too rare to be a trait


@dataclass(frozen=True, eq=False)
class Scale:
    """The order of an attribute's numbers, taken from a sample of them.

    A number's *rank* is the share of people below it, from 0 to 1. The *cuts* are numbers at
    certain quantiles, and they divide all numbers into *bands*.
    """

    sample: Numbers  # ascending
    decimal: str = "point"  # or "comma", as in 1.234,5

    def read(self, texts: pa.ChunkedArray) -> Numbers:
        """The number in each text, or NaN."""
        return numbers_in(without_units(texts), self.decimal)

    @property
    def cuts(self) -> Numbers:
        """The largest number of each band but the last."""
        below_top = self.sample[self.sample < self.sample[-1]][-1]
        shares = [
            q for q in QUANTILES if q == 0.5 or min(q, 1 - q) * len(self.sample) >= MIN_BEYOND_CUT
        ]
        return np.unique(np.minimum(np.quantile(self.sample, shares, method="lower"), below_top))

    @property
    def middles(self) -> Numbers:
        """The rank of each band's middle."""
        ends = np.append(np.searchsorted(self.sample, self.cuts, "right"), len(self.sample))
        return np.asarray((ends - np.diff(ends, prepend=0) / 2) / len(self.sample))

    @property
    def knots(self) -> Floats:
        """The rank that each band stands for in `blend`: its middle, or 0 and 1 at the ends."""
        return np.array([0, *self.middles[1:-1], 1], np.float32)

    @property
    def is_above(self) -> Flags:
        """Bands by cuts: whether the band lies above the cut."""
        return np.tri(len(self.cuts) + 1, len(self.cuts), -1, bool)

    @property
    def sides(self) -> list[str]:
        """The names of the groups that the cuts make, such as `above 40` and `at most 40`."""
        return [f"{side} {cut:.12g}" for side in ("above", "at most") for cut in self.cuts]

    @property
    def deciding_side(self) -> str | None:
        """The side of the most even cut, which a pass must cover if there are many numbers.

        Among many numbers the exact one is seldom guessed, so that alone would show too little.
        """
        below = np.searchsorted(self.sample, self.cuts, "right") / len(self.sample)
        is_many = len(np.unique(self.sample)) > FEW_NUMBERS
        return self.sides[int(np.abs(below - 0.5).argmin())] if is_many else None

    def ranks(self, numbers: Numbers) -> Floats:
        """The rank of each number, counting half of the people who have just that number."""
        ends = sum(np.searchsorted(self.sample, numbers, side) for side in ("left", "right"))
        return np.where(np.isnan(numbers), np.nan, ends / len(self.sample) / 2).astype(np.float32)

    def numbers(self, ranks: NDArray[Any]) -> Numbers:
        """The number at each rank."""
        positions = (ranks * len(self.sample)).astype(int)
        return np.asarray(self.sample[positions.clip(0, len(self.sample) - 1)])

    def bands(self, numbers: Numbers) -> Flags:
        """People by bands: whether the person's number lies in it. NaN lies in none."""
        positions = np.where(np.isnan(numbers), -1, np.searchsorted(self.cuts, numbers))
        return np.asarray(positions[:, None] == np.arange(len(self.cuts) + 1))

    def blend(self, numbers: Numbers) -> Floats:
        """As `bands`, but each person is shared between two neighbouring bands.

        The shares are such that the weighted mean of the bands' `knots` is the person's rank.
        """
        ranks, knots = self.ranks(numbers), self.knots
        shares = [np.interp(ranks, knots, one) for one in np.eye(len(knots))]
        return np.nan_to_num(np.column_stack(shares)).astype(np.float32)


def numbers_of(rows: pa.Table, span: range, scale: Scale) -> Numbers:
    """Each user's number in the rows of one attribute: the mean of several, or NaN."""
    numbers = scale.read(rows["value"])
    is_number = ~np.isnan(numbers)
    users = rows["id"].to_numpy()[is_number] - span.start
    sums, counts = (
        np.bincount(users, weights, len(span)) for weights in (numbers[is_number], None)
    )
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)


def sample_values(
    engine: Engine, tables: Pieces[pa.Table], names: Sequence[str], seed: int
) -> dict[str, pa.ChunkedArray]:
    """The values in a seeded sample of each named attribute's rows."""
    order = [("draw", "ascending"), ("value", "ascending")]

    def lowest_draws(*parts: dict[str, pa.Table]) -> dict[str, pa.Table]:
        joined = {name: pa.concat_tables(part[name] for part in parts) for name in names}
        return {
            name: drawn.take(pc.sort_indices(drawn, order)[:SAMPLED_ROWS])
            for name, drawn in joined.items()
        }

    def sample(rows: pa.Table) -> dict[str, pa.Table]:
        draws = seeded_draws(seed, "scale", rows["id"].to_numpy())
        drawn = pa.table({"value": rows["value"], "draw": draws})
        positions = positions_among(rows["attribute"], names)
        return lowest_draws(
            {name: drawn.filter(positions == index) for index, name in enumerate(names)}
        )

    return {
        name: drawn["value"] for name, drawn in engine.reduce(sample, lowest_draws, tables).items()
    }


def scale_of(sample: pa.ChunkedArray, decimal: str | None = None) -> Scale | None:
    """The scale of sampled values, or None if they are not numbers.

    Unless `decimal` names it, the mark is a point, or a comma if more of the values show that.
    """
    bare = without_units(sample)
    decimal = decimal or likely_decimal(bare)
    parsed = numbers_in(bare, decimal)
    numbers = np.sort(parsed[~np.isnan(parsed)])
    is_number = len(numbers) >= MIN_NUMERIC_SHARE * len(parsed)
    is_number &= len(set(numbers)) >= MIN_DISTINCT
    return Scale(numbers, decimal) if is_number else None


def positions_among(texts: pa.ChunkedArray, known: Sequence[str] | pa.Array) -> NDArray[np.int32]:
    """The position of each text among the known ones, or -1 if it is not among them."""
    return np.asarray(pc.index_in(texts, pa.array(known, pa.string())).fill_null(-1).to_numpy())


@dataclass(frozen=True, eq=False)
class ChunkProfiles:
    """The other attributes of a chunk's users."""

    traits: Entries  # users by traits
    codes: Ids  # users by attributes: the number of their commonest trait, or MISSING or RARE
    ranks: Floats  # users by `numbers`: from 0 to 1, or NaN for none


@dataclass(frozen=True, eq=False)
class OtherAttributes:
    names: list[str]  # the attributes with a column, the most disclosed first
    numbers: list[str]  # those of them that are numbers
    trait_attributes: Ids  # for each trait: its attribute's position among the names, or -1
    rows: Pieces[pa.Table]  # as the graph has them
    code: Callable[[int, pa.Table], ChunkProfiles]  # from a chunk's number and rows
    profiles: Pieces[ChunkProfiles]
    as_friends: Pieces[ChunkProfiles]  # the same, unless blank_profiles.py has thinned those
    capped: bool  # whether some attributes or traits were left out, to stay within the limits

    def traits(self, engine: Engine) -> Pieces[Entries]:
        """Users by traits."""
        return engine.map(lambda profiles: profiles.traits, self.profiles)


def read_other_attributes(
    engine: Engine, graph: Graph, published: Mapping[str, int], unpublished: list[str], seed: int
) -> OtherAttributes:
    """Code every attribute but the unpublished. `published` counts the rows of the commonest."""
    chunking, users = graph.links.shape.chunking, graph.links.shape.users
    columns_that_fit = max(MAX_CELLS, 4 * sum(published.values())) // users
    names = list(published)[: max(1, min(MAX_ATTRIBUTES, columns_that_fit))]
    tables = engine.map(
        lambda rows: rows.filter(positions_among(rows["attribute"], unpublished) < 0),
        graph.attributes,
    )
    parts = parts_for(graph.counts["attributes"])
    traits = commonest(engine, tables, ["attribute", "value"], parts, MAX_TRAITS)
    traits = traits.filter(pc.field("size") > 1)
    trait_attributes = positions_among(traits["attribute"], names)
    known = _trait_texts(traits).combine_chunks()
    samples = sample_values(engine, tables, names, seed)
    scales = {
        name: scale
        for name, sample in samples.items()
        if (scale := scale_of(sample, graph.decimal))
    }

    def profile(chunk: int, rows: pa.Table) -> ChunkProfiles:
        span, ids = chunking.span(chunk), rows["id"].to_numpy()
        positions = positions_among(_trait_texts(rows), known)
        columns = positions_among(rows["attribute"], names)
        # The lowest code is the commonest trait. RARE and MISSING start as the two highest.
        codes = np.full((len(span), len(names)), MAX_TRAITS + 1, np.int32)
        cells = (ids - span.start)[columns >= 0], columns[columns >= 0]
        np.minimum.at(codes, cells, np.where(positions >= 0, positions, MAX_TRAITS)[columns >= 0])
        codes = np.select([codes < MAX_TRAITS, codes == MAX_TRAITS], [codes, RARE], MISSING)
        ranks = np.full((len(span), len(scales)), np.nan, np.float32)
        for index, (name, scale) in enumerate(scales.items()):
            named = rows.filter(columns == names.index(name))
            ranks[:, index] = scale.ranks(numbers_of(named, span, scale))
        user_traits = Entries.of(span, ids[positions >= 0], positions[positions >= 0])
        return ChunkProfiles(user_traits, codes.astype(np.int32), ranks)

    profiles = engine.map(profile, chunking.chunks, tables)
    capped = len(traits) == MAX_TRAITS or len(names) < len(published)
    return OtherAttributes(
        names, list(scales), trait_attributes, tables, profile, profiles, profiles, capped
    )


def _trait_texts(rows: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(rows["attribute"], rows["value"], "\0")
