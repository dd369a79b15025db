"""`reconstruct`'s table of what is guessed of each person."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from leakgauge.counts.decoding.certainty import ONE, ZERO
from leakgauge.microdata.cells import MISSING, output_heading
from leakgauge.runs.workspace import Record

OUR_COLUMNS = ("defense", "level", "probability", "status")


def estimates_table(rows: Sequence[Record], people: pd.DataFrame) -> pd.DataFrame:
    """A row for each person and level.

    `rows` are the trials' records that have `estimates`, and `people` has the user's own headings.
    """
    shown = people.mask(people == MISSING).astype("string")
    shown = shown.rename(columns=lambda heading: output_heading(heading, OUR_COLUMNS))
    table = pd.concat([shown] * len(rows), ignore_index=True)
    for index, name in enumerate(["defense", "level"]):
        table.insert(index, name, np.repeat([row[name] for row in rows], len(people)))
    chances, states = np.concatenate([row["estimates"] for row in rows], axis=1)
    status = np.select(
        [states == ONE, states == ZERO, chances > 0.5, chances < 0.5],
        ["certain 1", "certain 0", "likely 1", "likely 0"],
        "unresolved",
    )
    return table.assign(probability=chances, status=status)
