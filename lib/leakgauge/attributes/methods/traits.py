"""The other attributes that are published beside the audited one, as numbers.

A mark is one value of one attribute. The audited attribute's rows never get here.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.attributes.labels.numbers import numbers_of, places_among, sample_values, scale_of
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.engines.tables import commonest, parts_for
from leakgauge.graph.chunks import Entries, Floats, Ids
from leakgauge.graph.network import Graph
from leakgauge.graph.numbering import range_of

MOST_MARKS = 100_000
MOST_ATTRIBUTES = 500  # that get a column of their own; the rest count by their marks alone
MOST_CELLS = 25_000_000  # in those columns, unless most of the cells are filled
MANY_TEXTS = 100  # from which they are also ranked by spelling, as suits dates and postcodes
MISSING, RARE = -1, -2


@dataclass(frozen=True, eq=False)
class Profile:
    """A chunk's users."""

    marks: Entries  # users by marks
    codes: Ids  # users by attributes: their commonest mark, or MISSING, or RARE for too rare a one
    ranks: Floats  # users by the numbers, and then by the ranked texts; NaN for none


@dataclass(frozen=True, eq=False)
class Traits:
    names: list[str]  # the attributes with a column, the most disclosed first
    numbers: list[str]  # those of them that are numbers
    spelled: list[str]  # those whose texts are ranked
    owners: Ids  # of each mark, the commonest first: its attribute's place among the names, or -1
    profiles: Pieces[Profile]
    capped: bool


def read_traits(
    engine: Engine, graph: Graph, published: Mapping[str, int], unseen: list[str], seed: int
) -> Traits:
    """From every attribute but the unseen. `published` has the rows of the commonest of them."""
    cut, users = graph.links.shape.cut, graph.links.shape.users
    room = max(MOST_CELLS, 4 * sum(published.values())) // users
    names = list(published)[: max(1, min(MOST_ATTRIBUTES, room))]
    tables = engine.map(
        lambda rows: rows.filter(places_among(rows["attribute"], unseen) < 0), graph.attributes
    )
    parts = parts_for(graph.counts["attributes"])
    marks = commonest(engine, tables, ["attribute", "value"], parts, MOST_MARKS)
    marks = marks.filter(pc.field("size") > 1)
    owners, known = places_among(marks["attribute"], names), _joined(marks).combine_chunks()
    samples = sample_values(engine, tables, names, seed)
    scales = {name: scale for name, own in samples.items() if (scale := scale_of(own))}
    alphabets = {
        name: _year_first(own).sort().combine_chunks()
        for name, own in samples.items()
        if name not in scales and len(own.unique()) >= MANY_TEXTS
    }

    def profile(chunk: int, rows: pa.Table) -> Profile:
        span, ids = cut.span(chunk), rows["id"].to_numpy()
        places, columns = places_among(_joined(rows), known), places_among(rows["attribute"], names)
        codes = np.full((len(span), len(names)), MOST_MARKS + 1, np.int32)
        cells = (ids - span.start)[columns >= 0], columns[columns >= 0]
        np.minimum.at(codes, cells, np.where(places >= 0, places, MOST_MARKS)[columns >= 0])
        codes = np.select([codes < MOST_MARKS, codes == MOST_MARKS], [codes, RARE], MISSING)
        ranks = np.full((len(span), len(scales) + len(alphabets)), np.nan, np.float32)
        for at, name in enumerate([*scales, *alphabets]):
            own = rows.filter(columns == names.index(name))
            if name in scales:
                ranks[:, at] = scales[name].ranks(numbers_of(own, span, scales[name]))
            else:
                rank = range_of(alphabets[name], _year_first(own["value"])) / len(alphabets[name])
                np.fmin.at(ranks[:, at], own["id"].to_numpy() - span.start, rank)
        held = Entries.of(span, ids[places >= 0], places[places >= 0])
        return Profile(held, codes.astype(np.int32), ranks)

    profiles = engine.map(profile, cut.chunks, tables)
    engine.drop(tables)
    capped = len(marks) == MOST_MARKS or len(names) < len(published)
    return Traits(names, list(scales), list(alphabets), owners, profiles, capped)


def _year_first(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """So that dates sort by their year, whichever of day and month comes first."""
    return pc.replace_substring_regex(texts, r"^(\w{1,9}[-./ ]\w{1,9}[-./, ]+)(\d{4})\b", r"\2 \1")


def _joined(rows: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(rows["attribute"], rows["value"], "\0")
