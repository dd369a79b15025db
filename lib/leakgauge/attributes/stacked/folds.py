"""Putting each training user in a fold, and choosing the examples that the models learn from."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.attributes.stacked import FOLDS
from leakgauge.engines.engine import Pieces
from leakgauge.engines.tables import scatter
from leakgauge.graph.chunks import Flags
from leakgauge.runs.hashing import seeded_draws

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import GraphAttacker

# The models are fitted in one task, so they get a sample where these limits would be passed.
MAX_EXAMPLE_CELLS = 7_500_000  # training users times values
MAX_EXAMPLES = 300_000
# With fewer training users than this, about so many unlabelled users are examples too.
UNLABELLED_EXAMPLES = 20_000


@dataclass(frozen=True, eq=False)
class UserSample:
    """How the models use each user of a chunk."""

    span: range
    folds: NDArray[np.int8]  # -1 for anyone but a training user
    draws: NDArray[np.float64]  # a seeded number from 0 to 1, by which to take further samples
    is_example: Flags  # whether the content model and the lookups learn from the user


def max_examples(values: int) -> int:
    return min(MAX_EXAMPLES, MAX_EXAMPLE_CELLS // values)


def assign_folds(attacker: GraphAttacker) -> Pieces[UserSample]:
    """The folds are stratified: each value's users are shared evenly among them."""
    engine, training, seed = attacker.engine, attacker.training, attacker.settings.seed
    chunking, unlabelled = (
        attacker.links.shape.chunking,
        attacker.links.shape.users - training.users,
    )
    labelled_share = max_examples(len(training.values)) / training.users
    unlabelled_share = (
        UNLABELLED_EXAMPLES / max(1, unlabelled) if training.users < UNLABELLED_EXAMPLES else 0
    )

    def send_to_value(chunk: int, has_value: Flags) -> Iterator[tuple[int, pa.Table]]:
        """A user with several values goes to the commonest of them."""
        rows = np.flatnonzero(has_value.any(axis=1))
        ids = (rows + chunking.span(chunk).start).astype(np.int32)
        return scatter(has_value[rows].argmax(axis=1), pa.table({"id": ids}))

    def assign_in_turn(value: int, parts: list[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
        """Shuffle one value's users. Each value starts at another fold, to keep the folds even."""
        ids = pa.concat_tables(parts)["id"].to_numpy()
        ids = ids[np.lexsort([ids, seeded_draws(seed, "stacked", ids)])]
        folds = (np.arange(len(ids)) + 1 + value) % FOLDS
        return chunking.scatter(ids, pa.table({"id": ids, "fold": folds}))

    def gather(chunk: int, parts: list[pa.Table]) -> UserSample:
        span = chunking.span(chunk)
        folds = np.full(len(span), -1, np.int8)
        for part in parts:
            folds[part["id"].to_numpy() - span.start] = part["fold"].to_numpy()
        draws = seeded_draws(seed, "stacked", np.array(span, np.int32))
        is_example = draws < np.where(folds >= 0, labelled_share, unlabelled_share)
        return UserSample(span, folds, draws, is_example)

    holders = engine.send(send_to_value, chunking.chunks, training.has_value)
    return engine.map(
        gather, chunking.chunks, engine.send(assign_in_turn, holders.numbers(), holders)
    )
