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
class KeylessRows:
    """Recognises the rows whose keys are all suppressed.

    A key that is the same in all rows tells an attacker nothing, so it need not be `*`.
    """

    varying: Sequence[str]  # the keys that have more than one value

    @classmethod
    def among(cls, engine: Engine, classes: Tables, keys: Sequence[str]) -> KeylessRows:
        def two_values(part: pa.Table) -> Mapping[str, set[str]]:
            return {key: set(part[key].unique()[:2].to_pylist()) for key in keys}

        parts = engine.ask(two_values, classes)
        return cls([key for key in keys if len(set().union(*(part[key] for part in parts))) > 1])

    def is_keyless(self, rows: pa.Table) -> NDArray[np.bool_]:
        is_suppressed = np.full(len(rows), bool(self.varying))
        for key in self.varying:
            is_suppressed &= np.asarray(pc.equal(rows[key], SUPPRESSED), bool)
        return is_suppressed

    def drop_from(self, rows: pa.Table) -> pa.Table:
        return rows.filter(~self.is_keyless(rows))

    def with_class_size(self, people: int, rows: pa.Table) -> pa.Table:
        """Give each keyless row a `size` of all the people, since it could be anybody's."""
        sizes = np.where(self.is_keyless(rows), people, rows["size"])
        return rows.set_column(rows.column_names.index("size"), "size", pa.array(sizes, pa.int64()))
