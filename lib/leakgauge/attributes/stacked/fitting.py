"""What all the models of `stacked` are fitted with: folds, the softmax's loss, and L-BFGS."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import isfinite
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Floats
from leakgauge.attributes.attacker import GraphAttacker, signal
from leakgauge.attributes.stacked import FOLDS
from leakgauge.engines.engine import Pieces
from leakgauge.engines.hashing import seeded_draws
from leakgauge.engines.tables import scatter
from leakgauge.graph.chunks import ids_in, row_maxima

# The models are fitted in one task, so they get a sample where these limits would be passed.
MAX_EXAMPLE_CELLS = 7_500_000  # training users times values
MAX_EXAMPLES = 300_000
# With fewer training users than this, about so many unlabelled users are examples too.
UNLABELLED_EXAMPLES = 20_000

SHORT_ROW = 8  # values

MEMORY = 5  # past steps, from which the curvature is estimated
MAX_ITERATIONS = 300
MAX_BACKTRACKS = 20  # in one line search
# A step is small if it gains at most `TOLERANCE` of the loss, and the gradient promised at most
# `PROMISE_FACTOR` times that. A fit has converged after two small steps in a row.
TOLERANCE = 2e-5
PROMISE_FACTOR = 100

Loss = Callable[[Floats], tuple[float, Floats]]  # from a point to the loss and its gradient
PastStep = tuple[Floats, Floats, float]  # the move, the gradient's change, and their inner product


@dataclass(frozen=True, eq=False)
class UserSample:
    """How the models use each user of a chunk."""

    span: range
    folds: NDArray[np.int8]  # -1 for anyone but a training user
    draws: NDArray[np.float64]  # a seeded number from 0 to 1, by which to take further samples
    is_example: Flags  # whether the content model and the lookups learn from the user


def max_examples(values: int) -> int:
    return min(MAX_EXAMPLES, MAX_EXAMPLE_CELLS // values)


@signal("assign folds", reads=("disclosures",))
def user_sample(attacker: GraphAttacker) -> Pieces[UserSample]:
    """The folds are stratified: each value's users are shared evenly among them."""
    engine, training, seed = attacker.engine, attacker.training, attacker.settings.seed
    chunking = attacker.links.shape.chunking
    unlabelled = attacker.links.shape.users - training.users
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
        draws = seeded_draws(seed, "stacked", ids_in(span))
        is_example = draws < np.where(folds >= 0, labelled_share, unlabelled_share)
        return UserSample(span, folds, draws, is_example)

    holders = engine.send(send_to_value, chunking.chunks, training.has_value)
    return engine.map(
        gather, chunking.chunks, engine.send(assign_in_turn, holders.numbers(), holders)
    )


def logistic(log_odds: NDArray[Any]) -> NDArray[Any]:
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)


def _from_largest(logits: Floats) -> Floats:
    """Each user's logits less their largest, so that no exponential overflows."""
    if logits.shape[1] <= SHORT_ROW:
        # NumPy works along short rows several times faster if they are stored column by column.
        logits = np.asfortranarray(logits)
        return np.asarray(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(logits - row_maxima(logits))


def _row_sums(matrix: Floats) -> Floats:
    return np.asarray(np.einsum("ij->i", matrix)[:, None])  # which is faster than `sum`


def log_softmax(logits: Floats) -> Floats:
    """The logarithm of each user's probability of each value."""
    logs = _from_largest(logits)
    logs -= np.log(_row_sums(np.exp(logs)))
    return np.ascontiguousarray(logs)


def softmax(logits: Floats) -> Floats:
    powers = _from_largest(logits)
    np.exp(powers, out=powers)
    powers /= _row_sums(powers)
    return np.ascontiguousarray(powers)


def log_loss(logits: Floats, label_shares: Floats) -> tuple[float, Floats]:
    """The users' summed cross-entropy with their labels, and its gradient in the logits."""
    powers = _from_largest(logits)
    of_labels = np.einsum("ij,ij->i", label_shares, powers)[:, None]
    totals = _row_sums(np.exp(powers, out=powers))
    losses = _row_sums(label_shares) * np.log(totals) - of_labels
    powers /= totals
    powers -= label_shares
    return float(losses.sum(dtype=np.float64)), np.ascontiguousarray(powers)


def minimize(loss: Loss, start: Floats, curvature: Floats) -> tuple[Floats, bool]:
    """The minimum by L-BFGS, and whether the search converged.

    `curvature` guesses the Hessian's diagonal. SciPy's L-BFGS-B is not used, since it works in
    64-bit floats and takes over twice as long to fit a content model of two million weights.
    """
    point, (value, gradient) = start, loss(start)
    history: deque[PastStep] = deque(maxlen=MEMORY)
    scale, small_steps = 1.0, 0
    for _ in range(MAX_ITERATIONS):
        move = _direction(gradient, history, scale / curvature)
        # A step that gains little may have been cut short, so it must also have promised little.
        small_gain, promised = TOLERANCE * max(value, 1), abs(float(np.vdot(gradient, move)))
        is_near = isfinite(value) and promised <= PROMISE_FACTOR * small_gain
        for _ in range(MAX_BACKTRACKS):
            new_value, new_gradient = loss(new_point := point + move)
            if new_value <= value + 1e-4 * float(np.vdot(gradient, move)):  # Armijo's condition
                break
            move *= np.float32(0.3)
        else:  # next to the minimum, rounding hides any gain; elsewhere the fit has failed
            return point, is_near
        change = new_gradient - gradient
        if (inner := float(np.vdot(move, change))) > 1e-20:
            history.append((move, change, inner))
            scale = inner / float(np.vdot(change, change / curvature))
        small_steps = small_steps + 1 if is_near and value - new_value <= small_gain else 0
        point, value, gradient = new_point, new_value, new_gradient
        if small_steps == 2:
            return point, True
    return point, False


def _direction(gradient: Floats, history: deque[PastStep], inverse_curvature: Floats) -> Floats:
    """The next move, by L-BFGS's two-loop recursion."""
    from scipy.linalg.blas import get_blas_funcs

    direction, weights = np.negative(gradient, order="C"), []
    add = partial(get_blas_funcs("axpy", [direction]), y=direction.ravel())  # in place
    for move, change, inner in reversed(history):
        weights.append(float(np.vdot(move, direction)) / inner)
        add(change.ravel(), a=-weights[-1])
    direction *= inverse_curvature
    for (move, change, inner), weight in zip(history, reversed(weights), strict=True):
        add(move.ravel(), a=weight - float(np.vdot(change, direction)) / inner)
    return direction
