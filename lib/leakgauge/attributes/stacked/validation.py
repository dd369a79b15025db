"""The validation users: the training users from whom the top model learns.

Each comes with the evidence on them under the masking that hides their own fold. To the top model
they therefore look just like users whose label is unknown.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.stacked.context import UserFacts
from leakgauge.attributes.stacked.folds import UserSample
from leakgauge.engines.engine import Pieces
from leakgauge.graph.chunks import Flags, Floats

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import GraphAttacker

# The top model is fitted in one task, so it gets a sample where these limits would be passed.
MAX_VALIDATION_CELLS = 1_000_000  # users times values
MAX_VALIDATION_USERS = 50_000


@dataclass(frozen=True, eq=False)
class ValidationUsers:
    """Every field has a row for each user."""

    ids: NDArray[np.intp]
    degrees: NDArray[np.intp]
    maskings: NDArray[np.int8]  # the one that hides the user's label
    # For the top model's own cross-validation. They are the maskings, unless the users are a
    # sample, which may come from only one or two of those.
    folds: NDArray[np.int8]
    labels: NDArray[Any]
    features: Any
    facts: UserFacts
    states: list[Floats]  # under the user's masking

    def __getitem__(self, rows: NDArray[np.intp]) -> ValidationUsers:
        selected = {name: field[rows] for name, field in vars(self).items() if name != "states"}
        return ValidationUsers(**selected, states=[state[rows] for state in self.states])

    @classmethod
    def joined(cls, mail: Sequence[list[ValidationUsers]]) -> ValidationUsers:
        """The users of every pass and chunk, in the order of their ids."""
        from scipy import sparse

        parts = (vars(part).values() for of_pass in mail for part in of_pass)
        ids, degrees, maskings, folds, labels, features, facts, states = zip(*parts, strict=True)
        whole = cls(
            np.concatenate(ids),
            np.concatenate(degrees),
            np.concatenate(maskings),
            np.concatenate(folds),
            np.concatenate(labels),
            sparse.vstack(features, "csr"),
            UserFacts(
                *map(np.concatenate, zip(*(vars(part).values() for part in facts), strict=True))
            ),
            list(map(np.concatenate, zip(*states, strict=True))),
        )
        return whole[np.argsort(whole.ids)]


def max_validation_users(values: int) -> int:
    return min(MAX_VALIDATION_USERS, MAX_VALIDATION_CELLS // values)


def choose_validation_users(
    attacker: GraphAttacker, sample: Pieces[UserSample], most: int
) -> tuple[NDArray[np.intp], int]:
    """Their ids, and the last fold that any of them is in.

    Each fold costs a pass over the graph, so a fold is used up before the next is drawn from.
    """

    def first_rows(*parts: NDArray[np.float64]) -> NDArray[np.float64]:
        """By fold, and within a fold by draw."""
        rows = np.vstack(parts)
        return rows[np.lexsort(rows.T)[:most]]

    def candidates(sample: UserSample, is_validation_user: Flags) -> NDArray[np.float64]:
        rows = np.column_stack([sample.span, sample.draws, sample.folds])
        return first_rows(rows[is_validation_user & (sample.folds >= 0)])

    chosen = attacker.engine.reduce(
        candidates, first_rows, sample, attacker.training.is_validation_user
    )
    return chosen[:, 0].astype(int), int(chosen[:, 2].max(initial=0))
