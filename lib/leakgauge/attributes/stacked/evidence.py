"""The evidence on a user: labels and the content model's guesses, averaged over friends.

A *state* has a row for each user and, for one masking, two columns for each value:

- The first half holds the labels that the masking shows, and zeros for everyone else.
- The second half holds the same labels, but for everyone else the content model's probabilities.

Each hop replaces a user's row by the mean of their friends' rows. On a small graph, the states of
all maskings stand side by side and make one pass over it. Otherwise each makes its own pass.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Floats
from leakgauge.attributes.attacker import GraphAttacker, signal
from leakgauge.attributes.further.screening import Screened
from leakgauge.attributes.labels import shares_of
from leakgauge.attributes.stacked import FOLDS, HOPS, UNMASKED
from leakgauge.attributes.stacked.content import LinearModel
from leakgauge.attributes.stacked.context import Lookup, UserContext, UserFacts, user_context
from leakgauge.attributes.stacked.extending import extended_model, screened
from leakgauge.attributes.stacked.fitting import UserSample, log_softmax, softmax, user_sample
from leakgauge.engines.engine import Engine, Pieces, numbers
from leakgauge.graph.chunks import (
    Dense,
    Entries,
    UserRows,
    chunk_starts,
    flags_at,
    lowest_rows,
)
from leakgauge.graph.network import Links
from leakgauge.graph.reach import Hops, Users, counted_users, hops_from

SHARED_PASS_CELLS = 25_000_000  # of all maskings' states together, up to which they share a pass
# The top model is fitted in one task, so it gets a sample where these limits would be passed.
MAX_VALIDATION_CELLS = 1_000_000  # users times values
MAX_VALIDATION_USERS = 50_000
SMOOTHING_STEPS = 10
SMOOTHING_STRENGTH = 0.85  # the share of a user's next state that comes from their friends
MAX_SMOOTHED_CELLS = 100_000_000  # edges times the state's columns; the steps run in one task


@dataclass(frozen=True, eq=False)
class UserEvidence(UserRows):
    """All that the combiner and the trees know of some users."""

    degrees: Floats  # one column: the number of friends
    logits: Floats  # of the content model
    hops: Sequence[Floats]  # the `SpreadStates`, but for the user's own
    log_ratios: Sequence[Floats] = ()  # from each lookup
    numbers: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # for the trees

    @classmethod
    def of(
        cls,
        lookups: Sequence[Lookup],
        degrees: NDArray[Any],
        facts: UserFacts,
        states: Sequence[Floats],
        maskings: Any = UNMASKED,
    ) -> UserEvidence:
        """From the users' states under the masking, or each one's masking, that hides their labels.

        The first state is their own, and so holds the content model's probabilities.
        """
        log_ratios = [lookup(facts.keys, maskings) for lookup in lookups]
        logits = np.log(np.maximum(np.hsplit(states[0], 2)[1], np.float32(1e-30)))
        return cls(
            degrees.astype(np.float32).reshape(-1, 1), logits, states[1:], log_ratios, facts.numbers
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


@dataclass(frozen=True, eq=False)
class ValidationUsers(UserRows):
    """The training users from whom the top model learns.

    Each comes with the evidence on them under the masking that hides their own fold. To the top
    model they therefore look just like users whose label is unknown.
    """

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

    @classmethod
    def of_passes(cls, passes: Sequence[list[ValidationUsers]]) -> ValidationUsers:
        """The users of every pass and chunk, in the order of their ids."""
        whole = cls.joined(*(part for by_chunk in passes for part in by_chunk))
        return whole[np.argsort(whole.ids)]


@dataclass(frozen=True)
class SpreadStates:
    """All the evidence, apart from the lookups."""

    content: LinearModel
    further: Screened
    context: UserContext
    unmasked: Hops  # of at least the predicted users; the last columns are the unmasked ones
    validation: list[Pieces[list[ValidationUsers]]]  # for each pass, whole


def unmasked_columns(states: Sequence[Floats], values: int) -> list[Floats]:
    return [state[:, -2 * values :] for state in states]


@signal(
    "spread over friends",
    user_sample,
    extended_model,
    screened,
    user_context,
    reads=("edges", "disclosures", "validation"),
)
def spread_states(
    attacker: GraphAttacker,
    sample: Pieces[UserSample],
    content: LinearModel,
    further: Screened,
    context: UserContext,
) -> SpreadStates:
    engine, training, links = attacker.engine, attacker.training, attacker.links
    width = 2 * len(training.values)
    most = min(MAX_VALIDATION_USERS, MAX_VALIDATION_CELLS // len(training.values))
    chosen, last_fold = _choose_validation_users(attacker, sample, most)

    def validates(maskings: range, sample: UserSample) -> Flags:
        return flags_at(sample.span, chosen) & np.isin(sample.folds, maskings)

    def wanted_under(maskings: range) -> Users | None:
        if UNMASKED not in maskings:
            return engine.map(lambda users: counted_users(validates(maskings, users)), sample)
        if len(maskings) > 1 or attacker.settings.explain:  # which reads the friends' rows too
            return None
        return engine.map(lambda roles: counted_users(roles.is_predicted), attacker.roles)

    def validation_users(
        maskings: range,
        sample: UserSample,
        rows: Any,
        labels: NDArray[Any],
        friends: Entries,
        facts: UserFacts,
        has_row: Flags,
        *states: Floats,
    ) -> ValidationUsers:
        """A chunk's validation users in this pass, each with their columns of the states."""
        is_kept = validates(maskings, sample)
        kept = np.flatnonzero(is_kept)
        ids, degrees = kept + sample.span.start, friends.row_counts()[kept]
        hiding = sample.folds[kept]  # the masking that hides each user
        folds = hiding if len(chosen) < most else (ids % FOLDS).astype(np.int8)
        places = np.flatnonzero(is_kept[has_row]), hiding - maskings.start
        masked = [state.reshape(len(state), len(maskings), width)[places] for state in states]
        known = labels[kept], rows[kept], facts[kept]
        return ValidationUsers(ids, degrees, hiding, folds, *known, masked)

    inputs = sample, content.features.rows, training.labels, links.friends, context.facts
    validation = []
    passes = passes_over(attacker, [*range(last_fold + 1), UNMASKED])
    for done, maskings in enumerate(passes):
        engine.show_progress(f"pass {done + 1} of {len(passes)}")
        hops = states_under(attacker, sample, content, further, maskings, wanted_under(maskings))
        if maskings.start != UNMASKED:
            gather = partial(validation_users, maskings)
            validation.append(engine.map(gather, *inputs, hops.has_row, *hops.states).whole())
        if UNMASKED not in maskings:
            engine.drop(*hops.states)
    return SpreadStates(content, further, context, hops, validation)


def passes_over(attacker: GraphAttacker, wanted: Sequence[int]) -> list[range]:
    """The maskings of each pass over the graph that it takes to get the wanted ones."""
    cells = attacker.links.shape.users * 2 * len(attacker.training.values) * (FOLDS + 1)
    if cells <= SHARED_PASS_CELLS:
        return [range(FOLDS + 1)]
    return [range(masking, masking + 1) for masking in wanted]


def states_under(
    attacker: GraphAttacker,
    sample: Pieces[UserSample],
    content: LinearModel,
    further: Screened,
    maskings: range,
    wanted: Users | None,
) -> Hops:
    """One pass, which gives the states of these maskings side by side.

    They are the users' own state, that after each hop, and the mean over each of the ties. If the
    graph is small, the smoothed state follows.
    """
    engine, links, training = attacker.engine, attacker.links, attacker.training
    width = 2 * len(training.values) * len(maskings)
    inputs = sample, content.features.rows, training.labels, content.weights.whole()
    own = engine.map(partial(_first_state, maskings), *inputs)
    hops = hops_from(engine, links, own, width, HOPS, [tie.entries for tie in further.ties], wanted)
    if len(maskings) > 1 and 0 < links.shape.edges * width <= MAX_SMOOTHED_CELLS:
        hops.states.append(_smooth(engine, links, own))
    return hops


def _first_state(
    maskings: range, sample: UserSample, features: Any, has_value: Flags, weights: list[Floats]
) -> Floats:
    """The users' own state under each of these maskings, side by side."""
    state = np.zeros((len(has_value), len(maskings), 2, has_value.shape[1]), np.float32)
    for place, masking in enumerate(maskings):
        known = np.flatnonzero((sample.folds >= 0) & (sample.folds != masking))
        state[:, place, 1] = softmax(features @ weights[masking])
        state[known, place] = shares_of(has_value[known])[:, None]
    return state.reshape(len(state), np.prod(state.shape[1:]))


def _choose_validation_users(
    attacker: GraphAttacker, sample: Pieces[UserSample], most: int
) -> tuple[NDArray[np.intp], int]:
    """Their ids, and the last fold that any of them is in.

    Each fold costs a pass over the graph, so a fold is used up before the next is drawn from.
    """
    first_rows = partial(lowest_rows, most)  # by fold, and within a fold by draw

    def candidates(sample: UserSample, is_validation_user: Flags) -> NDArray[np.float64]:
        rows = np.column_stack([sample.span, sample.draws, sample.folds])
        return first_rows(rows[is_validation_user & (sample.folds >= 0)])

    chosen = attacker.engine.reduce(
        candidates, first_rows, sample, attacker.training.is_validation_user
    )
    return chosen[:, 0].astype(int), int(chosen[:, 2].max(initial=0))


def _smooth(engine: Engine, links: Links, state: Dense) -> Dense:
    """A mean of the state over users near and far: label spreading (Zhou and others, NIPS 2003).

    Users with many friends count for less than in a plain mean. A column of ones is spread too, and
    dividing by it makes the result a mean again.
    """
    users = links.shape.users

    def run_steps(
        _: int, friends: list[Entries], chunks: list[Floats]
    ) -> Iterator[tuple[int, Floats]]:
        from scipy import sparse

        matrix = sparse.vstack([entries.matrix(users) for entries in friends], "csr")
        scale = sparse.diags_array(np.maximum(matrix.sum(axis=1), 1) ** np.float32(-0.5))
        matrix = scale @ matrix @ scale
        start = spread = np.column_stack([np.vstack(chunks), np.ones(users, np.float32)])
        for _ in range(SMOOTHING_STEPS):
            from_friends = matrix @ spread
            spread = (
                np.float32(SMOOTHING_STRENGTH) * from_friends
                + np.float32(1 - SMOOTHING_STRENGTH) * start
            )
        means = from_friends[:, :-1] / np.maximum(from_friends[:, -1:], np.float32(1e-20))
        return enumerate(np.split(means, chunk_starts(chunks)[1:-1]))

    mail: Any = engine.send(run_steps, numbers(1), links.friends.whole(), state.whole())
    smoothed: Dense = replace(mail, passed_as="piece")  # each chunk gets one piece of mail
    return smoothed
