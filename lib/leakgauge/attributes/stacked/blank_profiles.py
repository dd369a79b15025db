"""The method `stacked` itself, which also suits users whose profiles are emptier than those that it
learned from.

Users who hide one attribute often hide the rest. A model that has learned to lean on full profiles
then does worse for them than one that never saw a profile. So these *sparse* users get one of two
further models. One has no profiles at all. The other still sees everyone's friends' attributes, but
learns from users whose own profiles were thinned as the sparse users' are. It is taken only if it
is clearly the better on held-out training users.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from leakgauge.arrays import Flags, Floats, Reals
from leakgauge.attributes.attacker import GraphAttacker, Scores, signal
from leakgauge.attributes.labels import Roles, has_label
from leakgauge.attributes.stacked.scoring import stack_scores, top_model
from leakgauge.attributes.values import MISSING, ChunkProfiles, OtherAttributes, positions_among
from leakgauge.engines.engine import Pieces
from leakgauge.engines.hashing import seeded_draws
from leakgauge.graph.chunks import ids_in, lowest_rows

# An attribute is hidden more often if the share who lack it is so much higher than among the
# training users, and higher by so many standard errors.
MIN_DIFFERENCE, MIN_Z = 0.05, 4.0
MIN_ODDS = (
    2.0  # that a sparse user's gaps are those of the predicted users, and not a training user's
)
MAX_PATTERNS = 1_000
# The thinned model must save this share of the other's loss, or of what that one gains over
# guessing.
MIN_GAIN = 0.1


@dataclass(frozen=True)
class Fallback:
    is_sparse: Pieces[Flags]
    attacker: GraphAttacker  # whose stack scores those users


@signal("allow for blank profiles", reads=("edges", "behaviors", "disclosures", "validation"))
def fallback(attacker: GraphAttacker) -> Fallback | None:
    others = attacker.other_attributes
    if others is None or (is_sparse := _find_sparse_users(attacker, others)) is None:
        return None
    without = replace(attacker, other_attributes=None, label="no profiles: ")
    thinned = _thinned(attacker, others, is_sparse)
    with_some = replace(attacker, other_attributes=thinned, label="thinned profiles: ")
    loss, thinned_loss = (each.get(top_model).answers[0].loss for each in (without, with_some))
    rates = attacker.training.base_rates
    gain = max(0.0, float(-rates @ np.log(rates)) - loss)
    chosen = with_some if loss - thinned_loss > MIN_GAIN * min(loss, gain) else without
    chosen.get(stack_scores)
    return Fallback(is_sparse, chosen)


@signal("join stacked", stack_scores, fallback, reads=())
def stacked(attacker: GraphAttacker, usual: Scores, other: Fallback | None) -> Scores:
    if other is None:
        return usual
    sparse = other.attacker.get(stack_scores)

    def choose(is_sparse: Flags, ours: Floats, theirs: Floats) -> Floats:
        return np.where(is_sparse[:, None], theirs, ours)

    def joined(*matrices: Any) -> Pieces[Floats]:
        return attacker.engine.map(choose, other.is_sparse, *matrices)

    return replace(
        usual,
        matrix=joined(usual.matrix, sparse.matrix),
        ranks=usual.ranks and joined(usual.ranks, sparse.ranks),
        has_trees=usual.has_trees or sparse.has_trees,
        caveats=list(dict.fromkeys([*usual.caveats, *sparse.caveats])),
    )


def _groups(roles: Roles) -> list[Flags]:
    """The targets, and the other predicted users. Held-out targets are like the training users."""
    return [roles.is_target, roles.is_predicted & ~roles.is_target]


def _find_sparse_users(attacker: GraphAttacker, others: OtherAttributes) -> Pieces[Flags] | None:
    def count(profiles: ChunkProfiles, roles: Roles, has_value: Flags) -> Reals:
        lacks = np.column_stack([profiles.codes == MISSING, np.ones(len(has_value), bool)])
        return np.array(
            [lacks[group].sum(axis=0) for group in (has_label(has_value), *_groups(roles))]
        )

    inputs = others.profiles, attacker.roles
    counts = attacker.engine.reduce(count, np.add, *inputs, attacker.training.has_value)
    sizes = counts[:, -1:]
    usual, *rates = (counts[:, :-1] + 0.5) / (sizes + 1)
    errors = np.sqrt(usual * (1 - usual) * (1 / (sizes[1:] + 1) + 1 / (sizes[0] + 1)))
    is_hidden = (rates - usual > np.maximum(MIN_DIFFERENCE, MIN_Z * errors)) & (sizes[1:] > 0)
    if not is_hidden.any():
        return None
    if_lacking = np.log(rates / usual) * is_hidden
    if_having = np.log((1 - np.array(rates)) / (1 - usual)) * is_hidden

    def find(profiles: ChunkProfiles, roles: Roles) -> Flags:
        lacks = profiles.codes == MISSING
        odds = lacks @ if_lacking.T + ~lacks @ if_having.T
        return np.asarray(((odds > np.log(MIN_ODDS)) & np.transpose(_groups(roles))).any(axis=1))

    is_sparse = attacker.engine.map(find, *inputs)
    return is_sparse if any(attacker.engine.ask(np.any, is_sparse)) else None


def _thinned(
    attacker: GraphAttacker, others: OtherAttributes, is_sparse: Pieces[Flags]
) -> OtherAttributes:
    """Each user but the sparse ones loses the attributes that some sparse user lacks."""
    engine, seed, names = attacker.engine, attacker.settings.seed, others.names
    chunking, first_rows = attacker.links.shape.chunking, partial(lowest_rows, MAX_PATTERNS)

    def sample(chunk: int, profiles: ChunkProfiles, is_sparse: Flags) -> Reals:
        draws = seeded_draws(seed, "gaps", ids_in(chunking.span(chunk))[is_sparse])
        return first_rows(np.column_stack([profiles.codes[is_sparse] == MISSING, draws]))

    gaps = engine.reduce(sample, first_rows, chunking.chunks, others.profiles, is_sparse) > 0

    def thin(chunk: int, rows: pa.Table, is_sparse: Flags) -> pa.Table:
        ids, columns = rows["id"].to_numpy(), positions_among(rows["attribute"], names)
        is_gap = gaps[(seeded_draws(seed, "thin", ids) * len(gaps)).astype(int), columns]
        return rows.filter(is_sparse[ids - chunking.span(chunk).start] | ~is_gap)

    rows = engine.map(thin, chunking.chunks, others.rows, is_sparse)
    return replace(others, rows=rows, profiles=engine.map(others.code, chunking.chunks, rows))
