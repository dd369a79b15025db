"""People with several rows, as --id shows them, and what an attacker gains by linking those.

Differential privacy counts at most --max-rows of a person's rows, so that no person, however many
rows they have, sets the noise. Which rows those are follows from a hash of their own cells alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from scipy import sparse
from scipy.special import softmax

from leakgauge.arrays import Counts, Flags, Reals
from leakgauge.microdata.cells import MISSING
from leakgauge.microdata.crosstabs.certainty import Certainty, WholeNumberSearch
from leakgauge.microdata.crosstabs.tables import sum_by_place

PERSON, IS_COUNTED = "person", "is_counted"  # columns of text
YES, NO = "yes", "no"


def mark_persons(
    frame: DataFrame, id_name: str, counted: Sequence[str], most_rows: int
) -> DataFrame | None:
    """The rows with `PERSON`, which is an id that repeats, and `IS_COUNTED`. None if none repeats.

    `counted` are the columns that the release depends on. A row without an id is its own person.
    """
    has_id, person = F.col(id_name) != MISSING, Window.partitionBy(id_name)
    if frame.where(has_id).groupBy(id_name).count().where("count > 1").isEmpty():
        return None
    copy = F.row_number().over(Window.partitionBy(id_name, *counted).orderBy(*frame.columns))
    place = F.row_number().over(person.orderBy(F.xxhash64(id_name, *counted, "copy")))
    marks = {
        PERSON: F.when(F.count("*").over(person) > 1, F.col(id_name)).otherwise(MISSING),
        IS_COUNTED: F.when(place <= most_rows, YES).otherwise(NO),
    }
    with_id = frame.where(has_id).withColumn("copy", copy).withColumns(marks).drop("copy")
    without_id = frame.where(~has_id).withColumns({PERSON: F.lit(MISSING), IS_COUNTED: F.lit(YES)})
    return with_id.unionByName(without_id)


@dataclass(frozen=True, eq=False)
class Persons:
    """Who is behind some groups of like rows. A group is one person's, or has one row of each."""

    numbers: Counts  # of each group's person, or -1 for a group of people with one row each
    rows: Counts  # in each group

    @cached_property
    def units(self) -> Counts:
        """For each group, a number from 0 that it shares only with the same person's groups."""
        apart = np.where(self.numbers < 0, -1 - np.arange(len(self.numbers)), self.numbers)
        return np.unique(apart, return_inverse=True)[1]

    @property
    def rows_of_person(self) -> Counts:
        """For each group, how many rows each of its people has in all."""
        totals = np.bincount(self.units, self.rows).astype(np.int64)
        return np.where(self.numbers < 0, 1, totals[self.units])

    def keep_their_value(self, holders: Counts) -> bool:
        """Whether some have several rows, and nobody's rows differ in the secret.

        The secret is then taken to be one of people and not of rows, which an attacker would know.
        """
        values_held = (sum_by_place(self.units, holders) > 0).sum(axis=1)[self.units]
        repeats = self.rows_of_person > 1
        return bool(repeats.any() and (values_held[repeats] == 1).all())

    def narrowed(self, members: Any, low: Counts, high: Counts, possible: Flags) -> Flags:
        """Which values stay `possible` for each group, if all of a person's rows have one value.

        `members` is a sparse matrix of cells by groups, and the cells' counts of each value lie
        from `low` to `high`. Nobody holds a value if their rows would take its count too high, and
        everybody does without whose rows it would be too low. That is repeated while it finds more.
        """
        weights, people = self._by_unit(members)
        cells, units, rows = sparse.find(weights)
        possible = sum_by_place(self.units, ~possible) == 0
        while True:
            before, is_open = possible.sum(), possible.sum(axis=1) > 1
            spare = high - weights @ (possible * (people * ~is_open)[:, None])
            slack = weights @ (possible * people[:, None]) - low
            is_left = is_open[units]
            cells, units, rows = cells[is_left], units[is_left], rows[is_left]
            for value, is_it in enumerate(np.eye(possible.shape[1], dtype=bool)):
                possible[units[(rows > slack[cells, value]) & possible[units, value]]] = is_it
                possible[units[rows > spare[cells, value]], value] = False
            if possible.sum() == before:
                return np.asarray(possible[self.units])

    def settled(
        self, members: Any, low: Counts, high: Counts, possible: Flags, holders: Counts
    ) -> Certainty:
        """As `narrowed`, and then by a full search. `holders` serve as one table that fits."""
        firsts = np.unique(self.units, return_index=True)[1]
        people = self._people(holders)[firsts]
        search = WholeNumberSearch(self._by_unit(members)[0], low, high, people)
        found = search.settle(self.narrowed(members, low, high, possible)[firsts])
        return Certainty(found.possible[self.units], found.is_complete)

    def _by_unit(self, members: Any) -> tuple[Any, Counts]:
        """How many rows each person of a unit has in each cell, and how many people a unit has."""
        is_one, people = self.numbers >= 0, np.ones(self.units.max() + 1, np.int64)
        people[self.units[~is_one]] = self.rows[~is_one]
        entries = np.where(is_one, self.rows, 1), (np.arange(len(self.units)), self.units)
        return sparse.csr_array(members @ sparse.csr_array(entries)), people

    def count_once(self, holders: Counts, is_chosen: Flags) -> Counts:
        """By value, the people who have any row in the chosen groups."""
        groups = np.flatnonzero(is_chosen)
        firsts = groups[np.unique(self.units[groups], return_index=True)[1]]
        return np.asarray(self._people(holders)[firsts].sum(axis=0))

    def _people(self, holders: Counts) -> Counts:
        """The groups' holders, with all the rows of one person as one."""
        one_each = np.eye(holders.shape[1], dtype=np.int64)[holders.argmax(axis=1)]
        return np.where(self.numbers[:, None] < 0, holders, one_each)

    def linked(self, chances: Reals, priors: Reals | None) -> Reals:
        """The attack `linked`: a person's rows probably share a value, so their evidence adds."""
        if priors is None:
            priors = np.average(chances, axis=0, weights=self.rows).clip(1e-9)
        added = sum_by_place(self.units, np.log(chances.clip(1e-9) / priors))[self.units]
        together = softmax(np.log(priors) + added, axis=1)
        return np.where(self.numbers[:, None] < 0, chances, together)
