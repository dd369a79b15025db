"""Rows whose keys are all suppressed, which an attacker who knows a person's keys cannot match."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import Tables
from leakgauge.microdata.cells import SUPPRESSED


@dataclass(frozen=True)
class Keyless:
    """Tells those rows. A key that is the same in all rows tells nothing, and need not be `*`."""

    varying: Sequence[str]

    @classmethod
    def among(cls, engine: Engine, classes: Tables, keys: Sequence[str]) -> Keyless:
        def two_values(own: pa.Table) -> Mapping[str, set[str]]:
            return {key: set(own[key].unique()[:2].to_pylist()) for key in keys}

        parts = engine.ask(two_values, classes)
        return cls([key for key in keys if len(set().union(*(own[key] for own in parts))) > 1])

    def marks(self, rows: pa.Table) -> NDArray[np.bool_]:
        found = np.full(len(rows), bool(self.varying))
        for key in self.varying:
            found &= np.asarray(pc.equal(rows[key], SUPPRESSED), bool)
        return found

    def left_out(self, rows: pa.Table) -> pa.Table:
        return rows.filter(~self.marks(rows))

    def sized(self, people: int, rows: pa.Table) -> pa.Table:
        """Such a row could be that of any of the people."""
        sizes = np.where(self.marks(rows), people, rows["size"])
        return rows.set_column(rows.column_names.index("size"), "size", pa.array(sizes, pa.int64()))
