"""People with several rows, as --id shows them.

Differential privacy counts at most --max-rows of a person's rows, so that no person, however many
rows they have, sets the noise. Which rows those are follows from a hash of their own cells alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from scipy.special import softmax

from leakgauge.arrays import Counts, Flags, Reals
from leakgauge.microdata.cells import MISSING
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

    @classmethod
    def of(cls, ids: pd.Series, rows: Counts) -> Persons:
        return cls(pd.factorize(ids.mask(ids == MISSING), sort=True)[0], rows)

    @property
    def rows_of_person(self) -> Counts:
        """For each group, how many rows each of its people has in all."""
        totals = np.bincount(self.numbers + 1, self.rows).astype(np.int64)
        return np.where(self.numbers < 0, 1, totals[self.numbers + 1])

    def count_once(self, holders: Counts, is_chosen: Flags) -> Counts:
        """By value, the people who have any row in the chosen groups."""
        groups = np.flatnonzero(is_chosen & (self.numbers >= 0))
        firsts = groups[np.unique(self.numbers[groups], return_index=True)[1]]
        several = np.bincount(holders[firsts].argmax(axis=1), minlength=holders.shape[1])
        return np.asarray((is_chosen & (self.numbers < 0)) @ holders + several)

    def linked(self, chances: Reals, priors: Reals) -> Reals:
        """The attack `linked`: a person's rows probably share a value, so their evidence adds."""
        evidence = np.log(chances.clip(1e-9) / priors)
        added = sum_by_place(self.numbers + 1, evidence)[self.numbers + 1]
        together = softmax(np.log(priors) + added, axis=1)
        return np.where(self.numbers[:, None] < 0, chances, together)
