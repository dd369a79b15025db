"""Looking a user up by some known links: Narayanan and Shmatikov's scoreboard of 2008.

A row scores 1 / log(1 + the subject's users) for each known link that it has, and as much again for
each equal cell on that link. A number or time that is only near earns up to half of that. Of rows
with one score the shorter wins, as the known links are likelier to have been drawn from it.

Scores are whole numbers, so that a tie is exact however the users are split into chunks.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leakgauge.arrays import Counts, Flags, Ids, Integers, Reals
from leakgauge.compiling import compiled
from leakgauge.engines.engine import Engine
from leakgauge.graph.chunks import UserRows, find_sorted
from leakgauge.graph.finding.clues import Knowledge, read
from leakgauge.graph.finding.rows import TABLES, ChunkRows, pieces_of, searched_columns
from leakgauge.graph.network import Graph
from leakgauge.graph.published import PublishedColumn

WEIGHT_STEPS = 1 << 20  # in a weight of 1
MIN_CLUES = 3  # for a row that matches them all to be taken for the target's, whatever its id
LENGTHS = 1 << 22  # one step of weight outweighs any difference in the lengths of rows


class Search(NamedTuple):
    """One attacker: the clues that it uses, and the tables whose rows it measures."""

    is_used: Flags
    tables: Sequence[str]


@dataclass(frozen=True, eq=False)
class Best(UserRows):
    """The best rows. Each array has a row for each target, and a column for each number known."""

    score: Counts  # 0 if no row matches at all
    rows: Counts  # how many have that score
    has_own: Flags
    complete: Counts  # how many rows match every clue, if there are at least `MIN_CLUES`

    def __or__(self, other: Best) -> Best:
        """The best of two sets of rows."""
        ours, theirs = self.score >= other.score, other.score >= self.score
        return Best(
            np.maximum(self.score, other.score),
            ours * self.rows + theirs * other.rows,
            ours & self.has_own | theirs & other.has_own,
            self.complete + other.complete,
        )

    @property
    def found(self) -> Reals:
        """The chance that a guess among the best rows is right."""
        return self.has_own / np.maximum(self.rows, 1)

    @property
    def under_any_id(self) -> Best:
        """As if a row were the target's own whenever it alone matches every clue."""
        return Best(self.score, self.complete, self.complete == 1, self.complete)


class _Index(NamedTuple):
    """A chunk's cells on the known subjects, by field, subject and row."""

    rows: Ids
    texts: Any
    numbers: Reals


class _Query(NamedTuple):
    """Clues, each with the stretch of the index that has its field and subject."""

    starts: Integers
    ends: Integers
    weights: Reals
    texts: Any
    numbers: Reals
    tolerances: Reals


@compiled
def _add_matches(
    query: _Query, clues: range, index: _Index, scores: Counts, scored: Ids, count: int
) -> int:
    """The attack: add some clues to the rows' scores. `scored` lists the `count` rows with any."""
    starts, ends, weights, texts, numbers, tolerances = query
    rows, cell_texts, cell_numbers = index
    for clue in clues:
        previous, earned = -1, 0
        for cell in range(starts[clue], ends[clue]):
            row, distance = rows[cell], abs(cell_numbers[cell] - numbers[clue])
            if cell_texts[cell] == texts[clue]:
                gain = int(weights[clue])
            elif distance < tolerances[clue]:
                gain = int(weights[clue] * (1 - distance / tolerances[clue]) / 2)
            else:
                continue
            if row != previous:  # of a repeated link's cells, the best one counts
                previous, earned = row, 0
            if gain > earned:
                if not scores[row]:
                    scored[count] = row
                    count += 1
                scores[row] += gain - earned
                earned = gain
    return count


@compiled
def _tally(
    query: _Query, bounds: Integers, index: _Index, lengths: Counts, own_rows: Counts, full: Counts
) -> Any:
    """Attack each target with more and more clues, which `bounds` marks, and tally the best.

    `full` has the score of a row that matches every clue.
    """
    shape = len(bounds), bounds.shape[1] - 1
    best, ties = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    has_own, complete = np.zeros(shape, np.bool_), np.zeros(shape, np.int64)
    scores, scored = np.zeros(len(lengths), np.int64), np.empty(len(lengths), np.int32)
    for target in range(shape[0]):
        count, top, tied, is_own = 0, 0, 0, False
        for step in range(shape[1]):
            if bounds[target, step] < bounds[target, step + 1]:
                clues = range(bounds[target, step], bounds[target, step + 1])
                count = _add_matches(query, clues, index, scores, scored, count)
                top = 0
                for row in scored[:count]:
                    score = scores[row] * LENGTHS - lengths[row]
                    if score > top:
                        top, tied, is_own = score, 0, False
                    if score == top:
                        tied, is_own = tied + 1, is_own or row == own_rows[target]
            best[target, step], ties[target, step], has_own[target, step] = top, tied, is_own
            if top > (full[target, step] - 1) * LENGTHS >= 0:
                complete[target, step] = (scores[scored[:count]] == full[target, step]).sum()
        for row in scored[:count]:
            scores[row] = 0
    return best, ties, has_own, complete


def look_up(
    engine: Engine,
    released: Graph,
    knowledge: Knowledge,
    searches: Sequence[Search],
    steps: Sequence[int],
    own_ids: Ids,
) -> list[Best]:
    """Score every row for each search, knowing each of the ascending `steps` of links.

    `own_ids` has each target's right row, and reaches only the tally.
    """
    columns, clues, tables = searched_columns(released), knowledge.clues, knowledge.tables
    subjects = {table: np.unique(clues.subjects[tables == table]) for table in TABLES}

    def count_users(*pieces: Any) -> Counts:
        links = ChunkRows.of(columns, *pieces).links
        stretches = np.hstack([_stretches(links[each].columns, subjects[each]) for each in TABLES])
        return np.asarray(stretches[1] - stretches[0])

    def combine(ours: list[Best], theirs: list[Best]) -> list[Best]:
        return [one | other for one, other in zip(ours, theirs, strict=True)]

    counts = engine.reduce(count_users, np.add, *pieces_of(released))
    places, weights, offset = np.zeros_like(clues.ranks), np.zeros(len(tables)), 0
    for table, known in subjects.items():
        places[tables == table] = own = np.searchsorted(known, clues.subjects[tables == table])
        weights[tables == table] = WEIGHT_STEPS / np.log1p(counts[offset + own].clip(1))
        offset += len(known)
    plan = _Plan(columns, knowledge, subjects, places, weights, searches, steps)
    return engine.reduce(partial(_search_chunk, plan, own_ids), combine, *pieces_of(released))


@dataclass(frozen=True, eq=False)
class _Plan:
    """What the search of every chunk needs."""

    columns: Sequence[PublishedColumn]
    knowledge: Knowledge
    subjects: dict[str, Ids]  # the known ones of each table, ascending
    places: Integers  # of each clue's subject among those
    weights: Reals  # of each clue
    searches: Sequence[Search]
    steps: Sequence[int]


def _search_chunk(plan: _Plan, own_ids: Ids, *pieces: Any) -> list[Best]:
    rows, clues = ChunkRows.of(plan.columns, *pieces), plan.knowledge.clues
    index, (starts, ends) = _build_index(plan, rows)
    query = _Query(starts, ends, plan.weights, clues.texts, clues.numbers, clues.tolerances)
    # A slot is one step of one target. Each clue falls in the first that knows it, so they ascend.
    steps = len(plan.steps)
    slots = clues.targets * steps + np.searchsorted(plan.steps, clues.ranks, "right")
    first_slots = np.arange(len(own_ids))[:, None] * steps + np.arange(steps + 1)
    own_rows, found = own_ids.astype(np.int64) - rows.span.start, []
    for search in plan.searches:
        used = np.flatnonzero(search.is_used & (starts < ends))
        bounds = np.searchsorted(slots[used], first_slots)
        lengths = rows.lengths(search.tables).clip(max=LENGTHS - 1)
        own_query = _Query._make(each[used] for each in query)
        known = np.searchsorted(slots[search.is_used], first_slots)
        sums = np.append(0, plan.weights[search.is_used].astype(np.int64).cumsum())[known]
        full = np.where(known - known[:, :1] >= MIN_CLUES, sums - sums[:, :1], -1)[:, 1:]
        found.append(Best(*_tally(own_query, bounds, index, lengths, own_rows, full)))
    return found


def _build_index(plan: _Plan, rows: ChunkRows) -> tuple[_Index, Integers]:
    """A chunk's index, and each clue's stretch of it."""
    knowledge, subjects = plan.knowledge, plan.subjects
    wanted = {
        table: links[find_sorted(subjects[table], links.columns)[1]]
        for table, links in rows.links.items()
    }
    stretches, parts, offset = np.zeros((2, len(plan.places)), np.intp), [], 0
    for number, field in enumerate(knowledge.fields):
        cells = rows.cells(field, wanted[field.table])
        own = np.flatnonzero(knowledge.clues.fields == number)
        of_subjects = _stretches(cells.subjects, subjects[field.table])
        stretches[:, own] = offset + of_subjects[:, plan.places[own]]
        parts.append((cells.owners, *read(cells, knowledge.readings[number])))
        offset += len(cells.owners)
    return _Index(*map(np.concatenate, zip(*parts, strict=True))), stretches


def _stretches(ascending: Any, wanted: Ids) -> Integers:
    """Where each wanted number starts among the ascending ones, and below that where it ends."""
    starts = np.searchsorted(ascending, wanted)
    return np.array([starts, np.searchsorted(ascending, wanted, "right")])
