"""What an attacker would like to know of a sensitive column.

A *question* sorts the column's values into a few answers: which value it is, whether it is above
some amount, or whether it belongs to a family, such as the codes that start with E11. The families
are tokens of the shared column features. Each question is judged in the three views.

Two secrets may each look harmless while the keys tell how they combine, so pairs have a question
too.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, combinations, pairwise, product, takewhile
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
VALUES, FAMILIES, COMBINATIONS = 16, 4, 8
MAX_PAIRS, PAIR_BANDS = (
    6,
    4,
)  # the pairs of secrets that are asked about, and a number's bands there
CUTS = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)  # the quantiles of a number that are asked about
BANDS = 12
MAX_SINGLE_KEYS = 12
MIN_NUMBER_SHARE = 0.01  # a rarer number is no value of its own, but lies in a band
FILLED_IN = ["filled in"]


@dataclass(frozen=True, eq=False)
class Question:
    answers: Integers  # for each of the column's values, or NO_ANSWER
    names: Sequence[str]  # of the answers that the view `value` judges, which are the first ones
    is_one_value: bool = False  # each of those is one value, and not a set of them

    @property
    def size(self) -> int:
        return int(self.answers.max()) + 1


@dataclass(frozen=True, eq=False)
class Secret(ABC):
    """Something sensitive, and its questions. All their answers side by side are its *columns*."""

    heading: str
    names: Sequence[str]  # of the table's columns that hold it
    questions: Sequence[Question]
    picked_from: float  # the log of the candidates for each answer that is asked about

    @cached_property
    def slices(self) -> list[slice]:
        """The columns of each question."""
        return _slices([question.size for question in self.questions])

    @cached_property
    def holds(self) -> Floats:
        """Values by columns: 1 where a value gives that answer."""
        holds = [each.answers[:, None] == np.arange(each.size) for each in self.questions]
        return np.hstack(holds).astype(np.float32)

    def asked(self, held: Reals) -> Reals:
        """From sums by column, the sum over each column's question: those who answer it at all."""
        totals = [held[:, own].sum(axis=1, keepdims=True) for own in self.slices]
        return np.repeat(np.hstack(totals), [each.size for each in self.questions], axis=1)

    def is_in(self, columns: Mapping[str, Values]) -> bool:
        return all(name in columns for name in self.names)

    @abstractmethod
    def held_in(self, rows: pa.Table) -> Floats:
        """Rows by columns, for rows of the original."""

    @abstractmethod
    def released_in(self, rows: pa.Table, reading: Mapping[str, Values]) -> tuple[Floats, Integers]:
        """What each distinct released cell answers, by column, and each row's cell."""


@dataclass(frozen=True, eq=False)
class SecretColumn(Secret):
    values: Values

    def held_in(self, rows: pa.Table) -> Floats:
        return np.asarray(self.holds[self.values.places(rows[self.names[0]])])

    def released_in(self, rows: pa.Table, reading: Mapping[str, Values]) -> tuple[Floats, Integers]:
        """A coarser label answers as the people under it do, on average."""
        values, (labels, codes) = reading[self.names[0]], distinct_texts(rows[self.names[0]])
        read, sizes = values.read(labels).rounded(len(values)), values.rows.astype(float)[:, None]
        answers = read.sums(sizes * self.holds) / np.maximum(read.sums(sizes), 1)
        answers[~read.is_exact & ~is_known(pa.chunked_array([labels]))] = 0
        return answers.astype(np.float32), codes


@dataclass(frozen=True, eq=False)
class SecretPair(Secret):
    """Its values are the combinations of its parts' answers. The last value is no answer."""

    parts: Sequence[SecretColumn]  # with one question each

    def held_in(self, rows: pa.Table) -> Floats:
        return np.asarray(self.holds[_combined(*(part.held_in(rows) for part in self.parts))])

    def released_in(self, rows: pa.Table, reading: Mapping[str, Values]) -> tuple[Floats, Integers]:
        released = (part.released_in(rows, reading) for part in self.parts)
        return self.holds, _combined(*(answers[codes] for answers, codes in released))


def _combined(first: Floats, second: Floats) -> Integers:
    """The combination of each row's likeliest answers to two questions."""
    both = first.argmax(axis=1) * second.shape[1] + second.argmax(axis=1)
    is_answered = first.any(axis=1) & second.any(axis=1)
    return np.asarray(np.where(is_answered, both, first.shape[1] * second.shape[1]))


def columns_of(secrets: Sequence[Secret]) -> list[slice]:
    """Where each secret's columns lie when all are side by side."""
    return _slices([secret.holds.shape[1] for secret in secrets])


def _slices(widths: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]


def secrets_of(
    columns: Mapping[str, Values], rows: pa.Table, released: pa.Table, keys: Sequence[str]
) -> list[Secret]:
    """Those of the columns, by heading, about which there is a question, and then their pairs.

    The original's `rows` say only how common each answer is. An attacker picks some questions by
    the classes of the `released` rows, which are those by all the keys and by each alone.
    """
    by_keys = [keys, *([key] for key in keys[:MAX_SINGLE_KEYS] if len(keys) > 1)] if keys else []
    classes = [pd.factorize(row_hashes(released, names))[0] for names in by_keys]
    singles = [_column(heading, values, released, classes) for heading, values in columns.items()]
    singles = [each for each in singles if each.questions]
    ranked = sorted(
        (
            found
            for parts in combinations(map(_coarsened, singles), 2)
            for found in _pair(parts, rows, released, classes)
        ),
        key=lambda found: -found[0],
    )
    return [*singles, *(pair for _, pair in ranked[:MAX_PAIRS])]


def _column(
    heading: str, values: Values, released: pa.Table, classes: Sequence[Integers]
) -> SecretColumn:
    answers = np.asarray(is_known(pa.chunked_array([values.texts])))
    rows, name, in_classes = values.rows * answers, column_name(heading), []
    if name in released.column_names:
        places = np.asarray(pc.index_in(released[name], values.texts).fill_null(len(values)))
        in_classes = _in_classes(classes, places, len(values))

    questions, candidates = list[Question](), int(answers.sum())
    if candidates > 1:
        questions += _which_value(values, rows, answers, in_classes)
        questions += _how_much(values, rows)
    if candidates > 2:
        families, tried = _which_family(values, rows, answers, in_classes)
        questions, candidates = [*questions, *families], candidates + tried
    # Where few rows have an answer, an empty cell most likely means "no".
    is_sparse = candidates == 1 or 2 * rows.sum() < values.rows.sum()
    if is_sparse and answers.any() and not answers.all():
        questions.append(Question((~answers).astype(int), FILLED_IN))
    return SecretColumn(heading, [name], questions, log(max(1, candidates / VALUES)), values)


def _coarsened(secret: SecretColumn) -> SecretColumn:
    """With the one question that stands for it in a pair."""
    question = secret.questions[0]
    if secret.questions[-1].names is FILLED_IN:
        question = secret.questions[-1]
    elif len(secret.values.numbers) > VALUES:
        question = _in_bands(secret.values, PAIR_BANDS)
    return replace(secret, questions=[question])


def _pair(
    parts: Sequence[SecretColumn], rows: pa.Table, released: pa.Table, classes: Sequence[Integers]
) -> Iterator[tuple[float, SecretPair]]:
    """How concentrated its combinations are in the classes, and the pair, if it has a question."""
    words = (
        [*question.names, *["another"] * (question.size - len(question.names))]
        for part in parts
        for question in part.questions
    )
    texts, names = list(map(" and ".join, product(*words))), [part.names[0] for part in parts]
    pair = SecretPair(" and ".join(part.heading for part in parts), names, [], 0, parts)
    held = np.bincount(_combined(*(part.held_in(rows) for part in parts)), minlength=len(texts))
    in_classes, sets = [], sparse.eye_array(len(texts), format="csr")
    if set(names).issubset(released.column_names):
        read = (part.released_in(released, {part.names[0]: part.values}) for part in parts)
        cells = _combined(*(answers[codes] for answers, codes in read))
        in_classes = _in_classes(classes, cells, len(texts))
    if picked := _picked(sets, held[: len(texts)], in_classes, COMBINATIONS):
        answers = np.append(np.full(len(texts), len(picked)), NO_ANSWER)
        answers[picked] = np.arange(len(picked))
        question = Question(answers, [texts[at] for at in picked], is_one_value=True)
        picked_from = log(max(1, len(texts) / COMBINATIONS))
        concentration = float(_concentrations(sets, in_classes)[picked].max())
        yield concentration, replace(pair, questions=[question], picked_from=picked_from)


def _in_classes(classes: Sequence[Integers], places: Integers, values: int) -> list[Any]:
    """For each grouping of the rows, a matrix of classes by values. Later places are left out."""
    return [
        sparse.csr_array((np.ones(len(own)), (own, places)), (own.max() + 1, values + 1))[:, :-1]
        for own in classes
    ]


def _concentrations(sets: Any, in_classes: Any) -> Reals:
    """The pairs of each set's rows that share a class, in standard errors beyond chance."""
    excesses = []
    for classes in in_classes:
        counts = classes @ sets
        totals, sizes = np.maximum(counts.sum(axis=0), 1), classes.sum(axis=1)
        pairs = counts.multiply(counts).sum(axis=0) - totals
        by_chance = (sizes - 1) @ counts * (totals - 1) / max(sizes.sum() - 1, 1)
        excesses.append((pairs - by_chance) / np.sqrt(by_chance + 1))
    return np.max(excesses, axis=0) if excesses else np.zeros(sets.shape[1])


def _picked(sets: Any, rows: Integers, in_classes: Any, most: int) -> list[int]:
    """Of a sparse matrix of values by sets, the largest sets and the most concentrated ones."""
    held = rows @ sets
    smaller = np.minimum(held, rows.sum() - held)
    rankings = [smaller, _concentrations(sets, in_classes)] if in_classes else [smaller]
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
        yield _in_bands(values, BANDS)


def _in_bands(values: Values, most: int) -> Question:
    count = len(values.numbers)
    bands = bands_of(np.arange(count), values.rows[:count], most)
    others = np.full(len(values) - count, NO_ANSWER)
    return Question(np.append(bands, others), values.band_names(bands))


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
