"""What an attacker would like to know of a sensitive column.

A *question* sorts the column's values into a few answers: which value it is, whether it is above
some amount, or whether it belongs to a family, such as the codes that start with E11. The families
are tokens of the shared column features. Each question is judged in the three views.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from math import log
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc
from scipy import sparse

from leakgauge.arrays import Flags, Floats, Integers, Reals
from leakgauge.engines.tables import distinct_texts, row_hashes
from leakgauge.microdata.cells import is_known
from leakgauge.microdata.groupings import bands_of
from leakgauge.microdata.headings import column_name
from leakgauge.microdata.release.labels import Values
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.tables.features import Cells, ColumnFeatures

NO_ANSWER = -1
# So many values, and so many families, are asked about for being the largest. As many again are
# asked about for being the most concentrated in the release's classes.
VALUES, FAMILIES = 16, 4
CUTS = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)  # the quantiles of a number that are asked about
BANDS = 12
MAX_SINGLE_KEYS = 12
MIN_NUMBER_SHARE = 0.01  # a rarer number is no value of its own, but lies in a band


@dataclass(frozen=True, eq=False)
class Question:
    answers: Integers  # for each of the column's values, or NO_ANSWER
    names: Sequence[str]  # of the answers that the view `value` judges, which are the first ones
    is_one_value: bool = False  # each of those is one value, and not a set of them

    @property
    def size(self) -> int:
        return int(self.answers.max()) + 1


@dataclass(frozen=True, eq=False)
class Secret:
    """A sensitive column, and its questions. All their answers side by side are its *columns*."""

    heading: str
    values: Values
    questions: Sequence[Question]
    # The log of the number of values and families from which those that are asked about were
    # picked.
    picked_from: float = 0.0

    @property
    def name(self) -> str:
        return column_name(self.heading)

    @cached_property
    def slices(self) -> list[slice]:
        """The columns of each question."""
        ends = np.cumsum([0, *(question.size for question in self.questions)])
        return list(map(slice, ends[:-1], ends[1:]))

    @cached_property
    def holds(self) -> Floats:
        """Values by columns: 1 where a value gives that answer."""
        holds = [each.answers[:, None] == np.arange(each.size) for each in self.questions]
        return np.hstack([np.zeros((len(self.values), 0)), *holds]).astype(np.float32)

    def held_in(self, cells: pa.ChunkedArray) -> Floats:
        """Rows by columns, for cells that are all among the values."""
        return np.asarray(self.holds[self.values.places(cells)])

    def asked(self, held: Reals) -> Reals:
        """From sums by column, the sum over each column's question: those who answer it at all."""
        totals = [held[:, own].sum(axis=1, keepdims=True) for own in self.slices]
        return np.repeat(np.hstack(totals), [each.size for each in self.questions], axis=1)


def secret_of(
    heading: str, values: Values, released: pa.Table | None = None, keys: Sequence[str] = ()
) -> Secret:
    """The questions about a column. An attacker picks some by the `released` rows' classes."""
    answers = np.asarray(is_known(pa.chunked_array([values.texts])))
    rows, name = values.rows * answers, column_name(heading)
    in_classes = []  # by all the keys, and by each alone: a matrix of classes by values
    if released is not None and keys and name in released.column_names:
        places = pc.index_in(released[name], values.texts)
        rows_with_value = released.filter(places.is_valid())
        for names in [keys, *([key] for key in keys[:MAX_SINGLE_KEYS] if len(keys) > 1)]:
            classes = pd.factorize(row_hashes(rows_with_value, names))[0]
            at, shape = (
                (classes, np.asarray(places.drop_null())),
                (classes.max(initial=0) + 1, len(values)),
            )
            in_classes.append(sparse.csr_array((np.ones(len(classes)), at), shape))

    questions, candidates = list[Question](), int(answers.sum())
    if candidates > 1:
        questions += _which_value(values, rows, answers, in_classes)
        questions += _how_much(values, rows)
    if candidates > 2:
        families, tried = _which_family(values, rows, answers, in_classes)
        questions, candidates = [*questions, *families], candidates + tried
    # Where few rows have an answer, an empty cell most likely means "no".
    if (
        answers.any()
        and not answers.all()
        and (candidates == 1 or 2 * rows.sum() < values.rows.sum())
    ):
        questions.append(Question((~answers).astype(int), ["filled in"]))
    return Secret(heading, values, questions, log(max(1, candidates / VALUES)))


def _picked(sets: Any, rows: Integers, in_classes: Any, most: int) -> list[int]:
    """Of a sparse matrix of values by sets, the largest sets and the most concentrated ones."""
    held = rows @ sets
    smaller = np.minimum(held, rows.sum() - held)
    rankings = [smaller]
    excesses = []
    for classes in in_classes:
        counts = classes @ sets
        totals, sizes = np.maximum(counts.sum(axis=0), 1), classes.sum(axis=1)
        # The pairs of a set's rows that share a class, beyond those that would by chance.
        pairs = counts.multiply(counts).sum(axis=0) - totals
        by_chance = (sizes - 1) @ counts * (totals - 1) / max(sizes.sum() - 1, 1)
        excesses.append((pairs - by_chance) / np.sqrt(by_chance + 1))
    rankings += [np.max(excesses, axis=0)] if excesses else []
    usable = np.flatnonzero((held >= LEAST_PEOPLE) & (smaller > 0))
    best = (usable[np.argsort(-ranking[usable], kind="stable")[:most]] for ranking in rankings)
    return sorted({int(place) for places in best for place in places})


def _which_value(
    values: Values, rows: Integers, answers: Flags, in_classes: Any
) -> Iterator[Question]:
    """The values that are not picked share one answer. A value that few hold is never named."""
    is_listed = answers & (rows >= MIN_NUMBER_SHARE * rows.sum()) if values.is_ordered else answers
    if len(values) <= 2 * VALUES:
        picked = np.flatnonzero(answers & (rows >= LEAST_PEOPLE)).tolist()
    else:
        sets = sparse.diags_array(is_listed.astype(float)).tocsr()
        picked = _picked(sets, rows, in_classes, VALUES)
    numbers = np.where(answers, len(picked), NO_ANSWER)
    if len(values) <= 2 * VALUES:
        others = np.setdiff1d(np.flatnonzero(answers), picked)
        numbers[others] += np.arange(len(others))
    numbers[picked] = np.arange(len(picked))
    if numbers.max() > 0:
        yield Question(numbers, values.texts.take(pa.array(picked, pa.int64())).to_pylist(), True)


def _how_much(values: Values, rows: Integers) -> Iterator[Question]:
    if not values.is_ordered:
        return
    count, texts = len(values.numbers), values.texts
    so_far, others = rows[:count].cumsum(), np.full(len(values) - count, NO_ANSWER)
    for cut in np.unique(np.searchsorted(so_far, np.multiply(CUTS, so_far[-1]))):
        if min(so_far[cut], so_far[-1] - so_far[cut]) >= LEAST_PEOPLE:
            is_below = (np.arange(count) <= cut).astype(int)
            yield Question(np.append(is_below, others), [f"above {texts[cut]}"])
    if count > BANDS and so_far[-1] >= BANDS * LEAST_PEOPLE:
        bands = bands_of(np.arange(count), rows[:count], BANDS)
        ends = (np.flatnonzero(bands == band)[[0, -1]] for band in range(bands.max() + 1))
        names = [f"from {texts[first]} to {texts[last]}" for first, last in ends]
        yield Question(np.append(bands, others), names)


def _which_family(
    values: Values, rows: Integers, answers: Flags, in_classes: Any
) -> tuple[list[Question], int]:
    """The questions, and the number of families that they were picked from."""
    places = np.arange(len(values), dtype=np.int32)
    cells = Cells(len(values), places, values.texts, places)
    forms = ["nearness", "clock", "end"] if values.is_ordered else ["start", "end", "words"]
    features = ColumnFeatures.of(cells, values.features.decimal, only=forms)
    if not values.is_ordered:  # even a few codes may fall into families
        features = ColumnFeatures(tuple(forms))
    tokens = [(each.matrix > 0).astype(float) for _, each in features.tokens(cells)]
    if not tokens:
        return [], 0
    sets = (sparse.diags_array(answers.astype(float)) @ sparse.hstack(tokens)).tocsc()
    # Several tokens may stand for the same values, and a family has more than one.
    signs = np.random.default_rng(0).random(len(values)) @ sets
    distinct = np.sort(np.unique(signs, return_index=True)[1])
    sets = sets[:, distinct[sets.sum(axis=0)[distinct] > 1]]
    questions = []
    for picked in _picked(sets, rows, in_classes, FAMILIES):
        is_member = sets[:, [picked]].toarray()[:, 0] > 0
        name = _family_name(values, is_member)
        questions.append(Question(np.where(answers, ~is_member, NO_ANSWER), [name]))
    return questions, sets.shape[1]


def _family_name(values: Values, is_member: Flags) -> str:
    """It completes the words "whose diagnosis is"."""
    members, places = values.texts.filter(is_member).to_pylist(), np.flatnonzero(is_member)
    if values.is_ordered and np.ptp(places) < len(places):
        return f"from {members[0]} to {members[-1]}"
    if values.kind == "time":
        return "at some hours or on some days"
    if not values.is_ordered and (start := _shared_start(members)):
        return f"one that starts with {start!r}"
    if words := set.intersection(*(set(re.findall(r"\w+", text.lower())) for text in members)):
        return f"one with the word {max(sorted(words), key=len)!r}"
    end = _shared_start([text[::-1] for text in members])[::-1]
    return f"one that ends in {end!r}" if end else "in one family of texts"


def _shared_start(texts: Sequence[str]) -> str:
    pairs = zip(min(texts), max(texts), strict=False)
    return "".join(letter for letter, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def released_answers(
    secret: Secret, values: Values, cells: pa.ChunkedArray
) -> tuple[Floats, Integers]:
    """What each distinct released cell answers, by column, and each row's cell.

    A coarser label answers as the people under it do, on average.
    """
    labels, codes = distinct_texts(cells)
    read = values.read(labels).rounded(len(values))
    rows = values.rows.astype(float)[:, None]
    answers = read.sums(rows * secret.holds) / np.maximum(read.sums(rows), 1)
    answers[~read.is_exact & ~is_known(pa.chunked_array([labels]))] = 0
    return answers.astype(np.float32), codes
