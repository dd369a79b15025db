"""The evidence on some users' values, and the predictors that the combiner makes of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.stacked.softmax import log_softmax, softmax
from leakgauge.graph.chunks import Floats


@dataclass(frozen=True, eq=False)
class UserEvidence:
    """All that the combiner and the trees know of some users. Each array has a row for each."""

    degrees: Floats  # one column: the number of friends
    logits: Floats  # of the content model
    hops: Sequence[Floats]  # the states of spreading.py, but for the user's own
    log_ratios: Sequence[Floats] = ()  # from each lookup
    numbers: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # for the trees

    @classmethod
    def of(
        cls,
        degrees: NDArray[Any],
        states: Sequence[Floats],
        log_ratios: Sequence[Floats],
        numbers: Floats,
    ) -> UserEvidence:
        """From the users' states under a masking that hides any labels of theirs.

        The first state is their own, and so holds the content model's probabilities.
        """
        logits = np.log(np.maximum(np.hsplit(states[0], 2)[1], np.float32(1e-30)))
        return cls(
            degrees.astype(np.float32).reshape(-1, 1), logits, states[1:], log_ratios, numbers
        )

    def __getitem__(self, rows: Any) -> UserEvidence:
        hops, log_ratios = (
            [part[rows] for part in parts] for parts in (self.hops, self.log_ratios)
        )
        return UserEvidence(
            self.degrees[rows], self.logits[rows], hops, log_ratios, self.numbers[rows]
        )

    def predictors(self, base_rates: Floats, centred_ranks: Floats | None = None) -> Floats:
        """Predictors by users by values. Each is zero for a user of whom it knows nothing.

        A source of evidence comes in several forms, and the combiner finds the ones that suit the
        graph. For a number, `centred_ranks` has each band's rank less the mean rank. Evidence for a
        band then also counts for the bands near it.
        """
        root_degree = np.sqrt(self.degrees)
        content = log_softmax(self.logits) - np.log(base_rates)
        content -= content.mean(axis=1, keepdims=True)
        predictors = []
        for hop, state in enumerate(self.hops):
            labels, guesses = np.hsplit(state, 2)
            labelled_share = labels.sum(axis=1, keepdims=True)
            # How much more of each value the others have than its base rate would give them.
            guess_excess = guesses - guesses.sum(axis=1, keepdims=True) * base_rates
            label_excess = labels - labelled_share * base_rates
            excess_among_labelled = label_excess / np.maximum(labelled_share, 1e-20)
            predictors += [
                excess_among_labelled,
                guess_excess,
                label_excess,
                # `log1p` is several times slower on a processor without AVX-512.
                np.log(1 + 0.9 * excess_among_labelled / base_rates),
                np.log(1 + 0.9 * guess_excess / base_rates),
            ]
            if hop == 0:  # a mean over more friends is surer
                labelled_friends = labelled_share * self.degrees
                predictors += [
                    excess_among_labelled * np.sqrt(labelled_friends),
                    guess_excess * root_degree,
                    np.log(1 + labels * self.degrees / base_rates),
                ]
        predictors += [*self.log_ratios, content, content / (1 + root_degree)]
        if centred_ranks is not None:
            predictors += [(each @ centred_ranks)[:, None] * centred_ranks for each in predictors]
            squares = centred_ranks**2
            predictors += [root_degree * squares, np.log1p(root_degree) * squares]
        return np.stack(predictors, dtype=np.float32)

    def tree_columns(self, to_outputs: Floats) -> Floats:
        """A few numbers from each source of evidence. `to_outputs` is values by tree outputs."""
        columns = [softmax(self.logits) @ to_outputs]
        for labels, guesses in (np.hsplit(state, 2) for state in self.hops):
            labelled_share = labels.sum(axis=1, keepdims=True)
            divisor = np.where(labelled_share > 0, labelled_share, np.nan)
            columns += [labels @ to_outputs / divisor, guesses @ to_outputs, labelled_share]
        columns += [softmax(log_ratios) @ to_outputs for log_ratios in self.log_ratios]
        return np.hstack([*columns, self.numbers], dtype=np.float32)
