"""The other attributes that are published beside the audited one, coded as numbers.

A *trait* is one value of one attribute, such as the job "nurse". Traits are numbered from the
commonest down. The rows of the audited attribute, and of withheld ones, are left out.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.attributes.labels.numbers import numbers_of, positions_among, sample_values, scale_of
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.engines.numbering import range_of
from leakgauge.engines.tables import commonest, parts_for
from leakgauge.graph.chunks import Entries, Floats, Ids
from leakgauge.graph.network import Graph

MAX_TRAITS = 100_000
# So many attributes get a column of their own. The rest count only by their traits.
MAX_ATTRIBUTES = 500
MAX_CELLS = 25_000_000  # in those columns, unless at least a quarter of the cells are filled
# From so many distinct texts on, they are also ranked by spelling, as suits dates and postcodes.
MANY_TEXTS = 100
MISSING, RARE = -1, -2  # the codes for no value, and for a value too rare to be a trait


@dataclass(frozen=True, eq=False)
class ChunkProfiles:
    """The other attributes of a chunk's users."""

    traits: Entries  # users by traits
    codes: Ids  # users by attributes: the number of their commonest trait, or MISSING or RARE
    ranks: Floats  # users by `numbers` and then by `ranked_texts`: from 0 to 1, or NaN for none


@dataclass(frozen=True, eq=False)
class OtherAttributes:
    names: list[str]  # the attributes with a column, the most disclosed first
    numbers: list[str]  # those of them that are numbers
    ranked_texts: list[str]  # those whose texts are ranked by their spelling
    trait_attributes: Ids  # for each trait: its attribute's position among the names, or -1
    profiles: Pieces[ChunkProfiles]
    capped: bool  # whether some attributes or traits were left out, to stay within the limits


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
    # For each text attribute with many values, a sorted sample by which to rank them.
    alphabets = {
        name: _year_first(sample).sort().combine_chunks()
        for name, sample in samples.items()
        if name not in scales and len(sample.unique()) >= MANY_TEXTS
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
        ranks = np.full((len(span), len(scales) + len(alphabets)), np.nan, np.float32)
        for index, name in enumerate([*scales, *alphabets]):
            named = rows.filter(columns == names.index(name))
            if name in scales:
                ranks[:, index] = scales[name].ranks(numbers_of(named, span, scales[name]))
            else:
                rank = range_of(alphabets[name], _year_first(named["value"])) / len(alphabets[name])
                np.fmin.at(ranks[:, index], named["id"].to_numpy() - span.start, rank)
        user_traits = Entries.of(span, ids[positions >= 0], positions[positions >= 0])
        return ChunkProfiles(user_traits, codes.astype(np.int32), ranks)

    profiles = engine.map(profile, chunking.chunks, tables)
    engine.drop(tables)
    capped = len(traits) == MAX_TRAITS or len(names) < len(published)
    return OtherAttributes(names, list(scales), list(alphabets), trait_attributes, profiles, capped)


def _year_first(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """So that dates sort by their year, whichever of day and month comes first."""
    return pc.replace_substring_regex(texts, r"^(\w{1,9}[-./ ]\w{1,9}[-./, ]+)(\d{4})\b", r"\2 \1")


def _trait_texts(rows: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(rows["attribute"], rows["value"], "\0")
