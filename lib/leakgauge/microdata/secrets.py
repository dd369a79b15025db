"""A small table of public columns and one binary secret, brought to the driver."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leakgauge.errors import InputError
from leakgauge.microdata.cells import MISSING
from leakgauge.microdata.frames import Cells, collect_classes
from leakgauge.microdata.settings import (
    MAX_CLASSES,
    MAX_RECONSTRUCTED_ROWS,
    ReconstructSettings,
    column_name,
    names_of,
)
from leakgauge.tables.schema import BITS, quoted

MOST_CATEGORIES = 100


@dataclass(frozen=True, eq=False)
class Secrets:
    public: pd.DataFrame
    bits: NDArray[np.bool_]
    values: tuple[str, str]  # that 0 and 1 stand for

    @property
    def commoner(self) -> bool:
        return bool(self.bits.mean() > 0.5)


def _spelt_alike(cells: pd.Series) -> pd.Series:
    words = cells.str.casefold()
    return words.map(BITS).astype(str) if words.isin(BITS).all() else words


def collect_secrets(table: Cells, settings: ReconstructSettings) -> Secrets:
    """0 and 1, no and yes, or false and true mean what they say; of other pairs the later is 1."""
    if table.rows > MAX_RECONSTRUCTED_ROWS:
        raise InputError(
            f"the table has {table.rows:,} rows, and reconstruct's limit is "
            f"{MAX_RECONSTRUCTED_ROWS:,}. Audit the smallest group that one query can be confined "
            "to, such as a region, or give the counts to recover."
        )
    public, secret = names_of(settings.public), column_name(settings.secret)
    classes = collect_classes(table.frame, [*public, secret], table.rows, "the table")
    rows = classes.loc[classes.index.repeat(classes["count"])].reset_index(drop=True)
    name = quoted([settings.secret])
    if missing := (rows[secret] == MISSING).sum():
        raise InputError(f"the secret {name} is missing in {missing:,} rows; fill or remove them")
    words = _spelt_alike(rows[secret])
    values = sorted(set(words))
    if len(values) != 2:
        raise InputError(
            f"the secret {name} must be binary, but has {len(values):,} "
            f"value{'s' * (len(values) > 1)}: {quoted(values, most=5)}"
        )
    return Secrets(rows[public], (words == values[1]).to_numpy(), (values[0], values[1]))


def guess_from_reference(
    reference: Cells, public: pd.DataFrame, values: tuple[str, str], settings: ReconstructSettings
) -> NDArray[np.bool_]:
    """What the public columns alone tell: a logistic regression that is fitted on other people."""
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import OneHotEncoder

    names, secret = list(public), column_name(settings.secret)
    known = collect_classes(reference.frame, [*names, secret], MAX_CLASSES, "the reference table")
    known = known[known[secret] != MISSING]
    words = _spelt_alike(known[secret])
    if set(words) != set(values):
        raise InputError(
            f"the reference table's secret has the values {quoted(sorted(set(words)), most=5)}, "
            f"not {quoted(values)}"
        )
    both = pd.concat([known[names], public], ignore_index=True)
    numbers = both[[name for name in names if name in reference.numbers]]
    ranks = numbers.apply(pd.to_numeric, errors="coerce").rank(pct=True).fillna(0.5)
    categories = OneHotEncoder(max_categories=MOST_CATEGORIES).fit_transform(both)
    features = sparse.hstack([categories, ranks.to_numpy(float)], "csr")
    model = LogisticRegression(max_iter=1_000)
    model.fit(features[: len(known)], words == values[1], known["count"])
    return np.asarray(model.predict(features[len(known) :]), bool)
