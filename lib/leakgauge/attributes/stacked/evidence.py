"""All that the last models know of some users, and the signals that they make of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.stacked.descent import log_softmax
from leakgauge.graph.chunks import Floats


@dataclass(frozen=True, eq=False)
class Evidence:
    degrees: Floats  # one column
    logits: Floats  # of the content model
    hops: Sequence[Floats]  # means over friends, and on from there: labels, then chances
    lifts: Sequence[Floats] = ()  # from each lookup
    numbers: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # for the trees

    @classmethod
    def of(
        cls,
        degrees: NDArray[Any],
        states: Sequence[Floats],
        lifts: Sequence[Floats],
        numbers: Floats,
    ) -> Evidence:
        """From a view's states for users without a label in it, whose first holds their chances."""
        logits = np.log(np.maximum(np.hsplit(states[0], 2)[1], np.float32(1e-30)))
        return cls(degrees.astype(np.float32).reshape(-1, 1), logits, states[1:], lifts, numbers)

    def __getitem__(self, rows: Any) -> Evidence:
        hops, lifts = ([own[rows] for own in parts] for parts in (self.hops, self.lifts))
        return Evidence(self.degrees[rows], self.logits[rows], hops, lifts, self.numbers[rows])

    def signals(self, base: Floats, places: Floats | None = None) -> Floats:
        """Signals by users by values. Each is zero for a user of whom it knows nothing.

        Where the values are in order, at `places` around 0, a signal for one also speaks for those
        near it.
        """
        root = np.sqrt(self.degrees)
        content = log_softmax(self.logits) - np.log(base)
        content -= content.mean(axis=1, keepdims=True)
        signals = []
        for hop, state in enumerate(self.hops):
            labels, chances = np.hsplit(state, 2)
            mass = labels.sum(axis=1, keepdims=True)
            lean, excess = chances - chances.sum(axis=1, keepdims=True) * base, labels - mass * base
            shares = excess / np.maximum(mass, 1e-20)
            signals += [
                shares,
                lean,
                excess,
                np.log(1 + 0.9 * shares / base),  # log1p is several times slower without AVX-512
                np.log(1 + 0.9 * lean / base),
            ]
            if hop == 0:
                friends = mass * self.degrees  # who are labelled
                signals += [
                    shares * np.sqrt(friends),
                    lean * root,
                    np.log(1 + labels * self.degrees / base),
                ]
        signals += [*self.lifts, content, content / (1 + root)]
        if places is not None:
            signals += [(own @ places)[:, None] * places for own in signals]
            signals += [root * places**2, np.log1p(root) * places**2]
        return np.stack(signals, dtype=np.float32)

    def summaries(self, reading: Floats) -> Floats:
        """A few numbers from each source, for the trees. `reading` is values by numbers."""
        columns = [np.exp(log_softmax(self.logits)) @ reading]
        for labels, chances in (np.hsplit(state, 2) for state in self.hops):
            mass = labels.sum(axis=1, keepdims=True)
            known = np.where(mass > 0, mass, np.nan)
            columns += [labels @ reading / known, chances @ reading, mass]
        columns += [np.exp(log_softmax(lifts)) @ reading for lifts in self.lifts]
        return np.hstack([*columns, self.numbers], dtype=np.float32)
