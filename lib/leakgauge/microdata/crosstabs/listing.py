"""Which values a noisy release lists, so that no row of it depends on one person.

A column's values are those of --values, or else those whose noisy count passes a threshold. All
others are pooled. Every rule here looks at one cell as it was typed, and never at its whole column,
since one person could change what a column is taken to hold.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leakgauge.arrays import Counts, Reals
from leakgauge.microdata.cells import MISSING
from leakgauge.tables.numbers import number_in, number_spelling
from leakgauge.tables.schema import BITS

NO_VALUE, OTHER = "(missing)", "(other)"

AddNoise = Callable[[Counts], Reals]


def value_key(text: str, is_secret: bool = False) -> str:
    """What the spellings of one value share, such as 3 and 3.0, or for a secret Yes and true."""
    text = unicodedata.normalize("NFC", text)
    if is_secret:
        text = str(BITS.get(text.casefold(), text.casefold()))
    return NO_VALUE if text == MISSING else number_spelling(text)


@dataclass(frozen=True)
class ListedValues:
    """The values of one column that a release names. The pool of all others comes after them."""

    labels: tuple[str, ...]
    is_secret: bool

    @classmethod
    def of(cls, texts: Iterable[str], is_secret: bool) -> ListedValues:
        """Each value in the first of its spellings. Numbers come first, in their order."""
        labels: dict[str, str] = {}
        for text in texts:
            labels.setdefault(value_key(text, is_secret), text or NO_VALUE)
        labels.pop(OTHER, None)

        def order(label: str) -> tuple[bool, Decimal | int, str]:
            number = number_in(label)
            return number is None, number or 0, label

        return cls(tuple(sorted(labels.values(), key=order)), is_secret)

    @classmethod
    def above(
        cls, threshold: float, rows: pd.DataFrame, name: str, is_secret: bool, add_noise: AddNoise
    ) -> ListedValues:
        """The spellings in a column whose noisy `count` is above the threshold."""
        counts = rows.groupby(name)["count"].sum()
        noisy = pd.Series(add_noise(counts.to_numpy()), counts.index)
        kept = noisy[noisy > threshold].sort_values(ascending=False, kind="stable")
        return cls.of(kept.index, is_secret)

    def places(self, cells: Iterable[str]) -> NDArray[np.intp]:
        """Each cell's place among the labels, or that of the pool."""
        codes, texts = pd.factorize(pd.Series(cells))
        known = {value_key(label, self.is_secret): at for at, label in enumerate(self.labels)}
        places = (known.get(value_key(text, self.is_secret), len(self.labels)) for text in texts)
        return np.asarray(np.fromiter(places, np.intp)[codes])

    def pools(self, cells: Iterable[str]) -> NDArray[np.bool_]:
        return np.asarray(self.places(cells) == len(self.labels))
