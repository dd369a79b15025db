"""What the other columns give away: a key, a secret, who belongs together, or the input's order.

No outsider knows a kept column, but one may follow from what they do know, as a year of birth
follows from an age. That is tested on the original: half of its people teach a lookup from the
column's features, and the other half show how often it is right.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from leakgauge.arrays import Integers, Reals
from leakgauge.engines.tables import distinct_texts
from leakgauge.microdata.cells import is_known
from leakgauge.microdata.groupings import bands_of
from leakgauge.microdata.headings import column_name, column_names
from leakgauge.microdata.release import order, ties
from leakgauge.microdata.release.alignment import is_aligned
from leakgauge.microdata.release.evidence import Release, row_maxima
from leakgauge.microdata.release.findings import Giveaway
from leakgauge.microdata.release.inputs import Original
from leakgauge.microdata.release.labels import Values
from leakgauge.microdata.release.roles import ReleasedFile, Roles
from leakgauge.microdata.release.ties import varies_within
from leakgauge.sentences import quoted
from leakgauge.tables.features import Cells, ColumnFeatures

# A column gives something away if it saves this share of the wrong guesses. That runs from the
# first figure, where a blind guess is seldom right, to the second, where it is right half of the
# time. Columns that are merely related, such as age and marital status, stay below it.
LEAST_GAINS = (0.55, 0.85)
MIN_TESTED = 20  # rows
FEATURE_ROWS = 6_000  # that teach and test by all of a column's features; all do by whole cells
DOUBTING_ROWS = 5  # a feature is trusted as if it had been wrong about so many more
BANDS = (16, 4)  # a key with many values is given away if even its band is
MAX_DISAGREEMENT = 0.15  # beyond the lookup's own errors; more shows that values were changed
MIN_EXPLAINED = 0.95  # of a key's variance, by a weighted sum of the kept numbers
INPUT_ORDER = "the order of the input's rows"


@dataclass(frozen=True, eq=False)
class Lookup:
    """Guesses a row's group from its cell, by the feature of the cell that is surest."""

    cells: pa.ChunkedArray
    by_features: bool  # or else by whole cells alone

    @cached_property
    def _tokens(self) -> tuple[Any, Integers]:
        texts, codes = distinct_texts(self.cells)
        if not self.by_features:
            return sparse.eye_array(len(texts), format="csr"), codes
        places = np.arange(len(texts), dtype=np.int32)
        each_once = Cells(len(texts), places, texts, places)
        tokens = [own.matrix > 0 for _, own in ColumnFeatures.of(each_once).tokens(each_once)]
        return sparse.hstack(tokens, "csr"), codes

    def guesses(self, teaching: Integers, groups: Integers) -> Integers:
        """For every row, from the groups of the `teaching` rows. -1 where nothing is known."""
        tokens, codes = self._tokens
        shape = tokens.shape[0], groups.max() + 1
        counts = tokens.T @ sparse.csr_array(
            (np.ones(len(groups)), (codes[teaching], groups)), shape
        )
        counts = counts.tocsr()
        most, commonest = row_maxima(counts, counts.data, np.arange(counts.shape[1]))
        sureness = most / (counts.sum(axis=1) + DOUBTING_ROWS)
        surest, token = row_maxima(tokens, sureness[tokens.indices], np.arange(len(sureness)))
        return np.asarray(np.where(surest > 0, commonest[token], -1)[codes])

    def accuracy(self, groups: Integers, least_share: float) -> float:
        """On the rows that did not teach it, or 0 if that is not clearly above guessing."""
        groups, rows = groups[: len(self.cells)], np.flatnonzero(is_known(self.cells))
        teaching, tested = rows[::2], rows[1::2]
        if len(tested) < MIN_TESTED:
            return 0.0
        guesses = self.guesses(teaching, groups[teaching])
        guessed = tested[guesses[tested] >= 0]
        if len(guessed) < max(MIN_TESTED, least_share * len(tested)):
            return 0.0
        misses = np.sum(guesses[guessed] != groups[guessed])
        blind_misses = len(guessed) - np.bincount(groups[guessed]).max()
        gain = np.interp(1 - blind_misses / len(guessed), (0, 0.5), LEAST_GAINS)
        is_clear = blind_misses >= MIN_TESTED / 2 and misses <= (1 - gain) * blind_misses
        return float(1 - misses / len(guessed)) if is_clear else 0.0


def _lookups(cells: pa.ChunkedArray) -> list[Lookup]:
    return [Lookup(cells, by_features=False), Lookup(cells[:FEATURE_ROWS], by_features=True)]


def find_giveaways(original: Original, release: ReleasedFile) -> Iterator[Giveaway]:
    """The first thing that each kept column gives away, and what the order of the rows does."""
    roles, head = release.roles, release.head
    settings, rows = original.settings, original.people.rows.filter(~original.people.in_control)
    is_own = release.table is original.table
    hidden = [] if is_own else [*settings.keys, *settings.sensitive]
    groups = unpublished_groups(original, roles)
    sizes = dict(_group_sizes(original, rows, roles))
    least_share = 0.1 / original.people.stands_for[0] ** 0.5  # a sample holds fewer equal cells

    def of_shared(name: str) -> Iterator[str]:
        lookups = _lookups(rows[name])
        for heading in hidden:
            if _reveals(original, rows, release, name, lookups, column_name(heading), least_share):
                yield repr(heading)
        for what, size in sizes.items():
            if any(lookup.accuracy(size, least_share) for lookup in lookups):
                yield what
        for whose, ids in groups.items():
            if ties.ties_groups(rows[name], ties.group_codes(rows, ids)):
                yield f"which rows are one {whose}'s"
        if order.follows_order(original.head[name]):
            yield INPUT_ORDER

    def of_new(name: str) -> Iterator[str]:
        """Only the release has it, so it must go with the labels and yet be finer than they are."""
        cells = release.sample.rows[name]
        for heading in (each for each in hidden if column_name(each) in release.values):
            labels, codes = distinct_texts(release.sample.rows[column_name(heading)])
            is_coarse = ~release.values[column_name(heading)].read(labels).is_exact[codes]
            is_finer = varies_within(distinct_texts(cells)[1][is_coarse], codes[is_coarse])
            if is_finer and any(lookup.accuracy(codes, least_share) for lookup in _lookups(cells)):
                yield repr(heading)
        repeats = len(cells) / len(cells.unique())
        for whose, ids in groups.items():
            if (
                repeats > 1
                and 0.5 < repeats * (ties.group_codes(rows, ids).max() + 1) / len(rows) < 2
            ):
                yield f"which rows are one {whose}'s"
        places = Values.of(head[name]).places(head[name])
        by_column = head.take(np.argsort(places, kind="stable"))
        if places.max() > len(places) / 2 and is_aligned(original, release, by_column):
            yield INPUT_ORDER

    innocent = []
    for heading in roles.kept:
        name = column_name(heading)
        if what := next((of_shared if name in release.values else of_new)(name), None):
            yield Giveaway(heading, what)
        elif name in release.values and original.values[name].is_ordered:
            innocent.append(heading)
    for heading in hidden:
        if together := _sum_up_to(original, release, innocent, column_name(heading)):
            yield Giveaway(together[0], f"{heading!r}, together with {quoted(together[1:])}")
            innocent.remove(together[0])
    if is_own:
        return
    if heading_of_key := order.sorting_key(original, release):
        yield Giveaway(None, f"{heading_of_key!r}, by which they are sorted")
    if groups and any(order.follows_on(head[name]) for name in column_names(roles.kept)):
        yield from (Giveaway(None, f"which rows are one {whose}'s") for whose in groups)
    if is_aligned(original, release, head):
        yield Giveaway(None, "whose each row is, to anyone who knows the order of the table's rows")


def unpublished_groups(original: Original, roles: Roles) -> dict[str, list[str]]:
    """For persons and households whose ids are not published, the names of those ids' columns."""
    settings, groups = original.settings, {}
    if original.people.have_several_rows and not roles.person:
        groups["person"] = column_names([settings.id])
    if settings.household and not roles.household:
        groups["household"] = column_names(settings.household)
    return groups


def _group_sizes(
    original: Original, rows: pa.Table, roles: Roles
) -> Iterator[tuple[str, Integers]]:
    """The size of each row's household. Without --household, a dropped column may be their id."""
    settings = original.settings
    households = {"a household": settings.household} if settings.household else {}
    if not households and original.people.is_everyone:
        households = {
            f"a group in {heading!r}": [heading]
            for heading in original.table.has(settings.drop)
            if ties.agreeing_keys(original, original.people.rows[column_name(heading)])
        }
    for what, headings in () if roles.household else households.items():
        codes = ties.group_codes(rows, column_names(headings))
        if settings.household or len(codes) < ties.LARGE_GROUP * codes.max():
            yield f"the size of {what}", np.bincount(codes)[codes]


def _sum_up_to(original: Original, release: Release, kept: Sequence[str], name: str) -> list[str]:
    """Kept numbers or times that give a coarsened one between them, as two dates give an age."""
    if len(kept) < 2 or not original.values[name].is_ordered:
        return []
    if name in release.values and release.values[name].are_exact(release.sample.rows[name]):
        return []

    def numbers_in(name: str) -> Reals:
        values = original.values[name]
        numbers = np.append(values.numbers, np.full(len(values) - len(values.numbers), np.nan))
        own = numbers[values.places(original.people.rows[name][:FEATURE_ROWS])]
        return np.asarray((own - np.nanmean(own)) / max(np.nanstd(own), 1e-300))

    target = numbers_in(name)
    columns = np.nan_to_num(np.column_stack([numbers_in(column_name(each)) for each in kept]))
    target, columns = target[~np.isnan(target)], columns[~np.isnan(target)]
    if len(target) < MIN_TESTED * len(kept):
        return []
    weights = np.linalg.lstsq(columns, target, rcond=None)[0]
    if np.var(target - columns @ weights) > 1 - MIN_EXPLAINED:
        return []
    used = [kept[at] for at in np.argsort(-np.abs(weights)) if abs(weights[at]) > 0.1]
    return used if len(used) > 1 else []


def _reveals(
    original: Original,
    rows: pa.Table,
    release: Release,
    kept: str,
    lookups: Sequence[Lookup],
    name: str,
    least_share: float,
) -> bool:
    """Whether a kept column tells of a key or a secret what its released labels do not."""
    values, released = original.values[name], release.sample.rows[kept]
    places, everyone = values.places(rows[name]), np.arange(len(rows))

    def tells_more(groups: Integers, guesses: Integers, accuracy: float) -> bool:
        """`groups` has each value's group, and `guesses` that of each released row."""
        if name not in release.values:
            return True
        labels, codes = distinct_texts(release.sample.rows[name])
        read = release.values[name].read(labels).rounded(len(values))
        moments = read.sums(np.column_stack([np.ones(len(groups)), groups, groups**2.0]))
        means, squares = (moments[:, 1:] / np.maximum(moments[:, :1], 1)).T
        is_mixed, is_guessed = (squares - means**2 > 1e-6)[codes], guesses >= 0
        if varies_within(guesses[is_mixed & is_guessed], codes[is_mixed & is_guessed]):
            return True
        agrees = (guesses == np.rint(means)[codes])[~is_mixed & is_guessed]
        is_changed = len(agrees) >= MIN_TESTED and agrees.mean() < accuracy - MAX_DISAGREEMENT
        return bool(is_changed and original.control is None)

    exact = np.arange(len(values))
    bands = (bands_of(exact, values.rows, count) for count in BANDS if 2 * count <= len(values))
    for groups in [exact, *bands]:
        for lookup in lookups:
            if accuracy := lookup.accuracy(groups[places], least_share):
                taught = len(lookup.cells)
                both = Lookup(
                    pa.chunked_array([*lookup.cells.chunks, *released.chunks]), lookup.by_features
                )
                guesses = both.guesses(everyone[:taught], groups[places[:taught]])[taught:]
                if tells_more(groups, guesses, accuracy):
                    return True
    # The other way round: the kept cell follows from the key, as a county does from a postcode.
    own = original.values[kept]
    by_key, kept_places = Lookup(rows[name], by_features=False), own.places(rows[kept])
    if accuracy := by_key.accuracy(kept_places, least_share):
        groups = np.zeros(len(values), int)
        groups[places] = by_key.guesses(everyone, kept_places)
        guesses = np.rint(release.values[kept].bounds_of(released)[0]).astype(int)
        return tells_more(groups, guesses, accuracy)
    return False
