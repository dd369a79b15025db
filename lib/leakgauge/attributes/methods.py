"""The attacks that `--methods` can name, and the homophily by which some spread their guesses.

To add one, define it here under `@_method`, and say what it does in `METHODS` of settings.py. It
then runs on either engine and in `defend`, is saved in `predictions`, and counts towards the risk.
The baseline `random` computes nothing, and is in guesses.py.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import floor, log
from typing import Any

import numpy as np
import pyarrow as pa

from leakgauge.arrays import Flags, Floats
from leakgauge.attributes.attacker import GraphAttacker, ScoreMatrix, Scores, Signal, signal
from leakgauge.attributes.further.row_order import BY_ORDER, by_order
from leakgauge.attributes.labels import shares_of
from leakgauge.attributes.priors import PriorModels, behavior_prior, label_prior, prior_models
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.stacked.blank_profiles import stacked
from leakgauge.attributes.stacked.fitting import logistic
from leakgauge.caveats import Caveat, doubt
from leakgauge.engines.engine import PieceAndAnswer
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Chunking, Dense, Entries, row_batches, take_rows
from leakgauge.graph.network import FRIENDS, GraphShape, gather_links, route_to_chunks
from leakgauge.graph.product import multiply, row_means
from leakgauge.graph.propagation import (
    HomophilyRule,
    PropagationTrace,
    StoppingRule,
    change_and_norm,
    pregel_step,
    product_step,
    propagate,
)
from leakgauge.sentences import counted

PUBLISHED_STEPS = 10  # that the paper runs, whatever the error
RESTART = 0.1  # the share of the walk that returns to its start at each step
_MAX_CERTAINTY = 1 - 1e-7  # so that log-odds stay finite

ATTACKS: dict[str, Signal[Scores]] = {}


def _method(attack: Signal[Scores]) -> Signal[Scores]:
    """List a signal as the method that has the name of its function."""
    ATTACKS[attack.compute.__name__] = attack
    return attack


def run_methods(attacker: GraphAttacker) -> dict[str, Scores]:
    """The scores of each chosen attack. Beside `stacked`, the order of rows is attacked too."""
    scores = {name: attacker.get(ATTACKS[name]) for name in attacker.settings.attack_names}
    if "stacked" in scores and (of_order := attacker.get(by_order)):
        scores[BY_ORDER] = of_order
    return scores


def needed_signals(settings: InferSettings) -> set[Signal[Any]]:
    return {need for name in settings.attack_names for need in ATTACKS[name].with_needs}


@_method
@signal("score priors", prior_models, reads=("behaviors", "disclosures"))
def behavior(attacker: GraphAttacker, models: PriorModels) -> Scores:
    residuals = behavior_prior(attacker.engine, attacker.links.behaviors, attacker.training, models)
    return Scores(residuals, _plus_half, caveats=models.caveats)


@_method
@signal("propagate social", reads=("edges", "disclosures", "homophily"))
def social(attacker: GraphAttacker) -> Scores:
    labels = attacker.engine.map(label_prior, attacker.training.has_value)
    return _propagate_linearly("social", attacker, Scores(labels))


@_method
@signal("combine ensemble", behavior, social, reads=())
def ensemble(attacker: GraphAttacker, first: Scores, second: Scores) -> Scores:
    larger = attacker.engine.map(np.maximum, first.matrix, second.matrix)
    return Scores(larger, _plus_half, caveats=[*first.caveats, *second.caveats])


@_method
@signal("propagate attriinfer", behavior, reads=("edges", "homophily"))
def attriinfer(attacker: GraphAttacker, prior: Scores) -> Scores:
    return _propagate_linearly("attriinfer", attacker, prior)


_method(stacked)


def _plus_half(residuals: ScoreMatrix) -> ScoreMatrix:
    return residuals + 0.5


def _propagate_linearly(name: str, attacker: GraphAttacker, prior: Scores) -> Scores:
    """Repeat Equation 8 until the residuals settle."""
    engine, links, settings = attacker.engine, attacker.links, attacker.settings
    rule = choose_rule(settings, links.shape)
    make_step = pregel_step if settings.engine == "pregel" else product_step
    step = make_step(engine, links, prior.matrix, rule, len(attacker.training.values))
    residuals, trace = propagate(engine, step, prior.matrix, choose_stopping(settings))
    caveats = [*prior.caveats, *_unconverged(name, trace)]
    return Scores(residuals, is_clipped=rule.clipped, trace=trace, caveats=caveats)


def _unconverged(name: str, trace: PropagationTrace) -> Iterator[Caveat]:
    if not trace.converged:
        yield doubt(
            f"The attack {name}, which spreads guesses along friendships, did not converge in "
            f"{counted(len(trace.errors), 'step')} (its last relative change was "
            f"{trace.errors[-1]:.2g}), so the risk may be understated. Raise --max-steps or "
            "lower --homophily."
        )


@_method
@signal("propagate basic", behavior, reads=("edges", "homophily"))
def basic(attacker: GraphAttacker, prior: Scores) -> Scores:
    """The paper's loopy belief propagation (Equations 2 to 4), in log-odds.

    Sums of log-odds neither overflow nor vanish at a hub, as the paper's products would. Each end
    of a friendship works out both of its messages, so that only beliefs pass between chunks.
    """
    engine, friends = attacker.engine, attacker.links.friends
    homophily = choose_rule(attacker.settings, attacker.links.shape).homophily
    start = engine.map(log_odds, prior.matrix)
    earlier: list[Dense] = []

    def step(beliefs: Dense) -> Dense:
        passing = partial(_pass_messages, homophily)
        messages = engine.map(passing, friends, beliefs, beliefs.whole(), *earlier)
        engine.drop(*earlier)
        earlier[:] = [messages]
        following = engine.map(equation_4, messages, friends, start, beliefs)
        return replace(following, seconds=messages.seconds + following.seconds)

    beliefs, trace = propagate(engine, step, start, choose_stopping(attacker.settings))
    engine.drop(start, *earlier)
    caveats = [*prior.caveats, *_unconverged("basic", trace)]
    return Scores(beliefs, logistic, trace=trace, caveats=caveats)


def log_odds(residuals: Floats) -> Floats:
    return np.asarray(
        2 * np.arctanh(np.clip(2 * residuals.astype(float), -_MAX_CERTAINTY, _MAX_CERTAINTY)),
        np.float32,
    )


def _residuals(beliefs: Floats) -> Floats:
    return np.asarray(np.tanh(beliefs / 2) / 2)


def equation_3(homophily: float, belief: Floats, received: Floats) -> Floats:
    """What a user tells a friend: their belief, less what that friend told them."""
    return log_odds(np.asarray(homophily * np.tanh((belief - received) / 2)))


def equation_4(
    messages: Floats, friends: Entries, prior: Floats, before: Floats
) -> PieceAndAnswer[Floats]:
    """A user's belief: their prior, and all that they were told."""
    by_entry = replace(friends, columns=np.arange(len(friends), dtype=np.int32))
    belief = prior + by_entry.matrix(len(friends)) @ messages[0]
    return PieceAndAnswer(belief, change_and_norm(_residuals(belief), _residuals(before)))


def _pass_messages(
    homophily: float, friends: Entries, beliefs: Floats, everyone: list[Floats], *earlier: Floats
) -> Floats:
    """For each entry of `friends`: the message that its user receives, and the one that they send.

    `earlier` holds the last step's messages, and is empty in the first step.
    """
    messages = np.empty((2, len(friends), beliefs.shape[1]), np.float32)
    for part in row_batches(len(friends), beliefs.shape[1]):
        received, sent = earlier[0][:, part] if earlier else np.zeros_like(messages[:, part])
        messages[0, part] = equation_3(homophily, take_rows(everyone, friends.columns[part]), sent)
        messages[1, part] = equation_3(homophily, beliefs[friends.rows[part]], received)
    return messages


@_method
@signal("walk vial", reads=("edges", "behaviors", "disclosures"))
def vial(attacker: GraphAttacker) -> Scores:
    """A random walk, as far as the AttriInfer paper outlines VIAL.

    A walk from the target moves along friendships, items and disclosed values. Where it ends, users
    vote for their own values. The walk is linear, so its transpose, started from the votes, scores
    all targets at once. Items and values are *hubs* that join users, and a step is two products:
    from the users into the hubs, and from both into the users.
    """
    engine, links, training = attacker.engine, attacker.links, attacker.training
    users, items, width = links.shape.users, links.shape.items, len(training.values)
    hubs = Chunking.of(items + width, links.shape.behaviors + training.users)

    def join_hubs(moves: Entries) -> Iterator[tuple[int, pa.Table]]:
        to_hubs = moves[moves.columns >= users]
        return route_to_chunks(
            hubs, pa.table({"id": to_hubs.columns - users, "friend": to_hubs.ids})
        )

    moves = engine.map(
        partial(_moves, users, items), links.friends, links.behaviors, training.has_value
    )
    members = gather_links(engine, hubs, engine.send(join_hubs, moves), FRIENDS)
    state = own_votes = engine.map(shares_of, training.has_value)
    for step in range(walk_steps(users)):
        engine.show_progress(f"step {step + 1} of {walk_steps(users)}")
        means = row_means(engine, members, state, hubs, width)
        before, chunking = state, links.shape.chunking
        state = multiply(
            engine, moves, [before, means], _restarted, own_votes, chunking=chunking, width=width
        )
        engine.drop(means)
        if before is not own_votes:
            engine.drop(before)
    engine.drop(moves, members, own_votes)
    return Scores(state)


def walk_steps(users: int) -> int:
    return max(1, floor(log(users)))


def _moves(
    users: int, items: int, friends: Entries, behaviors: Entries, has_value: Flags
) -> Entries:
    """A chunk's rows of the walk's matrix. Its columns are the users, the items and the values.

    A user's weight is split evenly among the kinds of link that they have, and within each kind.
    """
    rows, positions = np.nonzero(has_value)
    kinds = [friends, behaviors, Entries.of(friends.span, rows + friends.span.start, positions)]
    present = sum(kind.row_counts() > 0 for kind in kinds)
    columns = [
        kind.columns + first for kind, first in zip(kinds, [0, users, users + items], strict=True)
    ]
    weights = np.concatenate([1 / (present * kind.row_counts())[kind.rows] for kind in kinds])
    every_row = np.concatenate([kind.rows for kind in kinds])
    return Entries(friends.span, every_row, np.concatenate(columns)).weighted(weights)


def _restarted(product: Floats, own_votes: Floats) -> Floats:
    return np.float32(1 - RESTART) * product + np.float32(RESTART) * own_votes


def theorem_2_bound(shape: GraphShape) -> float | None:
    """Equation 8 converges if and only if the strength is below this. None without edges."""
    return 1 / (2 * shape.spectral_radius) if shape.edges else None


def theorem_3_bound(shape: GraphShape) -> float | None:
    """Equation 8 converges if the strength is below this. None without edges."""
    return 1 / (2 * shape.max_degree) if shape.edges else None


def rule_name(settings: InferSettings) -> str:
    if settings.as_published:
        return "as-published"
    return settings.homophily if isinstance(settings.homophily, str) else "given"


def choose_rule(settings: InferSettings, shape: GraphShape) -> HomophilyRule:
    """The homophily that the settings ask for: how far friends are taken to be alike.

    Too strong a one makes Equation 8 diverge, and such a number is refused. The spectral radius is
    never below the average degree, so the paper's own choice breaks its Theorem 2.
    """
    necessary, sufficient = theorem_2_bound(shape), theorem_3_bound(shape)
    if necessary is None or sufficient is None:
        return HomophilyRule(0.0, settings.clip)
    rules = {
        "spectral": HomophilyRule(0.5 * necessary, settings.clip),
        "max-degree": HomophilyRule(0.99 * sufficient, settings.clip),
        "average-degree": HomophilyRule(1 / (2 * shape.average_degree), clipped=True),
        "as-published": HomophilyRule(1 / (2 * shape.average_degree), clipped=False),
    }
    if isinstance(settings.homophily, str):
        return rules[rule_name(settings)]
    is_unbounded = {social, attriinfer} & needed_signals(settings) and not settings.clip
    if is_unbounded and settings.homophily >= necessary * (1 - 1e-6):
        raise InputError(
            f"--homophily {settings.homophily:g} would diverge: Theorem 2 needs it below "
            f"{necessary:.6g} on this graph (spectral radius {shape.spectral_radius:.4g}; the "
            "theorem is the AttriInfer paper's). Lower it, or add --clip."
        )
    return HomophilyRule(settings.homophily, settings.clip)


def choose_stopping(settings: InferSettings) -> StoppingRule:
    if settings.as_published:
        return StoppingRule(settings.tolerance, PUBLISHED_STEPS, early=False)
    return StoppingRule(settings.tolerance, settings.max_steps)
