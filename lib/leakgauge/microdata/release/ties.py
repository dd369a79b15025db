"""Columns that tie rows together, as one person's or one household's, though no option says so.

A column may do that by its whole cells or by a part of them, as `00123/2` has a household's number.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.arrays import Flags, Integers
from leakgauge.engines.tables import distinct_texts
from leakgauge.microdata.cells import is_known, joined_ids
from leakgauge.microdata.headings import column_name, column_names
from leakgauge.microdata.release.inputs import Original

MIN_REPEATED = 8  # values of a column that several rows have, for it to be a possible id
MIN_AGREEMENT = 0.6  # beyond chance, between rows that share such a value
MIN_TIED = 0.25  # of the rows that follow another of their person or household
LARGE_GROUP = 15  # rows; one that large may be a place, in which nested keys agree as well
# What to take out of a cell to leave each part. Cutting at a fixed length would also make groups of
# rows that were numbered one after another, so it is tried only against ids that are known.
PARTS = {
    "but for case and spacing": r"[\s\p{Z}]",
    "before its last separator": r"[^\pL\pN]+[\pL\pN]*$",
    "after its first separator": r"^[\pL\pN]*[^\pL\pN]+",
}
ENDINGS = (r".$", r"..$", r"...$")


@dataclass(frozen=True)
class Repeating:
    """A column that looks like an id which repeats."""

    column: str
    part: str  # one of PARTS, or empty if its whole cells do


def _parts(
    cells: pa.ChunkedArray, patterns: Iterable[str]
) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """The cells, and then each pattern with what it leaves of them, if that makes any equal."""
    yield "", cells
    texts, codes = distinct_texts(cells)
    for pattern in patterns:
        left = pc.replace_substring_regex(pc.utf8_lower(texts), pattern, "")
        if len(left.unique()) < len(texts):
            yield pattern, pa.chunked_array([left.take(codes)])


def group_codes(rows: pa.Table, ids: Sequence[str]) -> Integers:
    """A number for each row's id. A row without one is a group of its own."""
    cells = joined_ids(rows, ids)
    codes = np.where(is_known(cells), distinct_texts(cells)[1], -1 - np.arange(len(cells)))
    return np.asarray(pd.factorize(codes)[0])


def ties_groups(cells: pa.ChunkedArray, groups: Integers, by_parts: bool = True) -> bool:
    """Whether many rows have the same cell as another, and those are mostly of one group."""
    least = max(MIN_REPEATED, MIN_TIED * (len(groups) - groups.max() - 1))
    for _, part in _parts(cells, [*PARTS.values(), *ENDINGS] if by_parts else ()):
        some, others = _pairs(part, is_known(part))
        if len(some) >= least and _agreement(groups[some], groups[others], groups) >= MIN_AGREEMENT:
            return True
    return False


def varies_within(cells: Integers, classes: Integers) -> bool:
    return len(np.unique(np.column_stack([classes, cells]), axis=0)) > len(np.unique(classes))


def _agreement(some: Integers, others: Integers, every: Integers) -> float:
    """Cohen's kappa: how often two rows have one value, beyond how often any two do."""
    by_chance = np.sum((np.bincount(every) / len(every)) ** 2)
    return float((np.mean(some == others) - by_chance) / (1 - by_chance)) if by_chance < 1 else 0.0


def _pairs(cells: pa.ChunkedArray, is_usable: Flags) -> tuple[Integers, Integers]:
    """Rows that have the same cell, each with a random other such row."""
    rows, codes = np.flatnonzero(is_usable), distinct_texts(cells)[1]
    rows = np.random.default_rng(0).permutation(rows)  # a household's rows are drawn together
    rows = rows[np.argsort(codes[rows], kind="stable")]
    is_pair = np.diff(codes[rows]) == 0
    return rows[:-1][is_pair], rows[1:][is_pair]


def agreeing_keys(original: Original, cells: pa.ChunkedArray) -> list[Integers]:
    """The keys in which the scored rows agree if they have the same of these cells, as places."""
    some, others = _pairs(cells, is_known(cells) & ~original.people.in_control)
    if len(cells.take(some).unique()) < MIN_REPEATED:
        return []
    keys = original.places(original.settings.keys).T
    return [key for key in keys if _agreement(key[some], key[others], key) >= MIN_AGREEMENT]


def find_repeating(original: Original) -> Repeating | None:
    """A column whose repeated values come with the same cells in at least two keys and half of all.

    If there is only one key, that is enough. With --id, only the parts of its own cells are tried.
    """
    settings, names = original.settings, {pattern: name for name, pattern in PARTS.items()}
    named = column_names(
        [*settings.keys, *settings.sensitive, settings.weights, *settings.household]
    )
    varying = sum(len(original.values[name]) > 1 for name in column_names(settings.keys))
    found = []
    for name, heading in original.table.headings.items():
        if name in named or (settings.id and name != column_name(settings.id)):
            continue
        for pattern, cells in _parts(original.people.rows[name], names):
            if settings.id and not pattern:
                continue
            agreeing, values = agreeing_keys(original, cells), len(cells.unique())
            # What the members of a household share shows no repeated person.
            needed = (
                varying if settings.household or settings.id else max(min(2, varying), varying / 2)
            )
            is_id = len(agreeing) >= max(1, needed) and (
                len(cells) < LARGE_GROUP * values or not _are_nested(agreeing)
            )
            if is_id:
                found.append((not pattern, len(agreeing), values, heading, names.get(pattern, "")))
                break
    return Repeating(*max(found)[-2:]) if found else None


def _are_nested(keys: Sequence[Integers]) -> bool:
    """Whether one of them gives all the others, as a postcode gives a district and a region."""
    gives = np.eye(len(keys), dtype=bool)
    for one, other in permutations(range(len(keys)), 2):
        gives[one, other] = not varies_within(keys[other], keys[one])
    return bool(gives.all(axis=1).any())
