"""How many classes there are of each size. A class is the rows that have the same keys."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import Tables
from leakgauge.microdata.cells import MISSING, SUPPRESSED
from leakgauge.microdata.reidentify.findings import SmallClasses
from leakgauge.microdata.reidentify.keyless import KeylessRows


@dataclass(frozen=True)
class ClassCounts:
    sizes: dict[int, int]  # how many classes have each size, the smallest size first
    rows_with_missing_key: int
    rows_with_suppressed_key: int
    keyless_rows: int  # all their keys are suppressed, so they are in no class

    @property
    def rows(self) -> int:
        """The rows that are in a class."""
        return sum(size * count for size, count in self.sizes.items())

    def smaller_than(self, k: int) -> SmallClasses:
        small = {size: count for size, count in self.sizes.items() if size < k}
        rows = sum(size * count for size, count in small.items())
        return SmallClasses(k, rows, sum(small.values()))


def count_class_sizes(
    engine: Engine, classes: Tables, keys: Sequence[str], keyless: KeylessRows
) -> ClassCounts:
    """`classes` has a row for each combination of the keys, with its `size`."""

    def count(part: pa.Table) -> tuple[Counter[int], int, int, int]:
        sizes = part["size"].to_numpy()
        is_keyless = keyless.is_keyless(part)
        missing, suppressed = (
            int(sizes[np.any([pc.equal(part[key], mark) for key in keys], axis=0)].sum())
            for mark in (MISSING, SUPPRESSED)
        )
        classes_by_size = Counter(sizes[~is_keyless].tolist())
        return classes_by_size, missing, suppressed, int(sizes[is_keyless].sum())

    sizes, missing, suppressed, keyless_rows = zip(*engine.ask(count, classes), strict=True)
    by_size = dict(sorted(sum(sizes, Counter()).items()))
    return ClassCounts(by_size, sum(missing), sum(suppressed), sum(keyless_rows))
