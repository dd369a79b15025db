"""Averaging labels, and the content model's guesses, over friends under each masking.

A *state* has a row for each user and, for one masking, two columns for each value:

- The first half holds the labels that the masking shows, and zeros for everyone else.
- The second half holds the same labels, but for everyone else the content model's probabilities.

Each hop replaces a user's row by the mean of their friends' rows. On a small graph, the states of
all maskings stand side by side and make one pass over it. Otherwise each makes its own pass.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.labels.split import shares_of
from leakgauge.attributes.stacked import FOLDS, HOPS, UNMASKED, smoothing
from leakgauge.attributes.stacked.content import ContentModel
from leakgauge.attributes.stacked.context import UserContext, UserFacts
from leakgauge.attributes.stacked.features import ContentFeatures
from leakgauge.attributes.stacked.folds import UserSample
from leakgauge.attributes.stacked.softmax import softmax
from leakgauge.attributes.stacked.validation import (
    ValidationUsers,
    choose_validation_users,
    max_validation_users,
)
from leakgauge.engines.engine import Pieces
from leakgauge.graph.chunks import Dense, Entries, Flags, Floats
from leakgauge.graph.product import mean_over_entries, multiply

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import GraphAttacker

SHARED_PASS_CELLS = 25_000_000  # of all maskings' states together, up to which they share a pass


@dataclass(frozen=True)
class SpreadStates:
    # The users' own state, and that after each hop. If the graph is directed, then the means over
    # those followed and over followers. If it is small, then the smoothed state. The last columns
    # of each are the unmasked ones.
    states: list[Dense]
    validation: list[Pieces[list[ValidationUsers]]]  # for each pass, mail to the key 0


def unmasked_columns(states: Sequence[Floats], values: int) -> list[Floats]:
    return [state[:, -2 * values :] for state in states]


def _first_state(
    maskings: range, sample: UserSample, features: Any, has_value: Flags, weights: list[Floats]
) -> Floats:
    """The users' own state under each of these maskings, side by side."""
    shares, columns = shares_of(has_value), []
    for masking in maskings:
        is_known = ((sample.folds >= 0) & (sample.folds != masking))[:, None]
        guesses = softmax(features @ weights[masking])
        columns += [shares * is_known, np.where(is_known, shares, guesses)]
    return np.hstack(columns)


def spread_over_friends(
    attacker: GraphAttacker, features: ContentFeatures, content: ContentModel, context: UserContext
) -> SpreadStates:
    engine, training, links = attacker.engine, attacker.training, attacker.links
    width = 2 * len(training.values)
    most = max_validation_users(len(training.values))
    chosen, last_fold = choose_validation_users(attacker, features.sample, most)

    def send_validation_users(
        maskings: range,
        sample: UserSample,
        rows: Any,
        labels: NDArray[Any],
        friends: Entries,
        facts: UserFacts,
        *states: Floats,
    ) -> Iterator[tuple[int, ValidationUsers]]:
        """Send this pass's validation users, each with their columns of the states, to one task."""
        kept = np.flatnonzero(np.isin(sample.span, chosen) & np.isin(sample.folds, maskings))
        ids, degrees = kept + sample.span.start, friends.row_counts()[kept]
        hiding = sample.folds[kept]  # the masking that hides each user
        folds = hiding if len(chosen) < most else (ids % FOLDS).astype(np.int8)
        masked = [
            state.reshape(len(state), len(maskings), width)[kept, hiding - maskings.start]
            for state in states
        ]
        yield (
            0,
            ValidationUsers(
                ids, degrees, hiding, folds, labels[kept], rows[kept], facts[kept], masked
            ),
        )

    is_small = links.shape.users * width * (FOLDS + 1) <= SHARED_PASS_CELLS
    maskings_per_pass = FOLDS + 1 if is_small else 1

    def hop(entries: Pieces[Entries], state: Dense) -> Dense:
        chunking, columns = links.shape.chunking, maskings_per_pass * width
        return multiply(
            engine, entries, [state], mean_over_entries, entries, chunking=chunking, width=columns
        )

    inputs = features.sample, features.rows, training.labels
    states: list[Dense] = []
    validation = []
    first_maskings = [0] if is_small else [*range(last_fold + 1), UNMASKED]
    for done, first in enumerate(first_maskings):
        engine.show_progress(f"pass {done + 1} of {len(first_maskings)}")
        engine.drop(*states)
        maskings = range(first, first + maskings_per_pass)
        states = [engine.map(partial(_first_state, maskings), *inputs, content.weights.whole())]
        for _ in range(HOPS):
            states.append(hop(links.friends, states[-1]))
        states += [
            hop(entries, states[0]) for entries in (links.follows, links.followers) if entries
        ]
        if is_small and smoothing.fits_one_task(links, maskings_per_pass * width):
            states.append(smoothing.smooth(engine, links, states[0]))
        if first != UNMASKED:
            picked = links.friends, context.facts, *states
            validation.append(
                engine.send(partial(send_validation_users, maskings), *inputs, *picked)
            )
    return SpreadStates(states, validation)
