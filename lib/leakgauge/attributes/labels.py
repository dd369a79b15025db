"""Splitting the labels into what the attack may learn from and what only the scoring may see.

The hidden labels are those of the named targets, of a held-out share, or of each fold in its turn.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from leakgauge.arrays import Counts, Flags, Floats, Ids
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.values import Numbers, Scale, numbers_of, positions_among
from leakgauge.caveats import Caveat, doubt, warning
from leakgauge.engines.engine import Batch, Engine, PieceAndAnswer, Pieces, SavedTable
from leakgauge.engines.hashing import seeded_draws
from leakgauge.engines.numbering import range_of
from leakgauge.engines.tables import scatter
from leakgauge.graph.chunks import Chunking, Entries, flags_at, ids_in
from leakgauge.graph.network import Graph, Links
from leakgauge.sentences import counted
from leakgauge.tables.schema import MISSING_MARKS

MIN_NAMED_HOLDERS, MAX_NAMED_VALUES = (
    4,
    1_000,
)  # for a tail value to be judged by itself

SAMPLED_USERS = 50_000  # about so many undisclosed users are guessed, if the guesses are not saved

Share = tuple[float, float]  # a fold holds out the users whose seeded draws lie between these


@dataclass(frozen=True, eq=False)
class Roles:
    """What the audit does with each user of a chunk."""

    span: range
    discloses: Flags  # they have some value of the attribute
    is_target: Flags  # any labels that they have are hidden from the attack
    is_predicted: Flags  # the attack makes guesses for them
    unknown_targets: pa.Table  # the `user` of targets who are in no table of the graph
    # If the guesses are not saved, only a sample of the undisclosed users get any. Each then counts
    # for so many.
    stands_for: int = 1

    @property
    def weights(self) -> Counts:
        """For how many users each guess counts: the predicted users', then the unknown targets'."""
        own = np.where(self.is_target[self.is_predicted], 1, self.stands_for)
        return np.append(own, np.ones(len(self.unknown_targets), int))

    def rows_of(self, table: pa.Table) -> Ids:
        """The position in the chunk of each row's `id`."""
        return np.asarray(table["id"].to_numpy() - self.span.start)


@dataclass(frozen=True, eq=False)
class LongTail:
    """The values that are too rare to be modelled, the commonest first.

    The position after the last stands for any other value.
    """

    shares: NDArray[np.float64]  # of each value, among the labelled users
    names: list[str]  # of the first values, which are also judged one by one
    # For each training user, the position of their commonest such value, or that of "any other".
    # It is -1 for a target, and for a user who discloses nothing.
    positions: Pieces[Ids]


@dataclass(frozen=True)
class TrainingLabels:
    """All that the attack knows of the attribute. A number's values are the bands of its scale."""

    values: list[str]
    holders: list[int]  # the number of training users with each value
    users: int  # the number of training users
    has_value: Pieces[Flags]  # users by values: all false but for the training users
    labels: Pieces[Any]  # what models learn from: the same or, for a number, its `Scale.blend`
    is_validation_user: Pieces[Flags]  # whether `stacked` may compare its models on the user
    scale: Scale | None = None
    tail: LongTail | None = None

    @property
    def shares(self) -> list[float]:
        """The share of the training users who have each value."""
        return [count / self.users for count in self.holders]

    @property
    def base_rates(self) -> Floats:
        """Each value's share of the labels, smoothed so that none is 0. They add up to 1."""
        holders = np.array(self.holders) + 0.5
        return np.asarray(holders / holders.sum(), np.float32)


@dataclass(frozen=True)
class LabelSplit:
    """The labels of one round. The attack gets `training`, and only the scoring sees the rest."""

    training: TrainingLabels
    roles: Pieces[Roles]
    truth: Pieces[Flags]  # users by values: whether they have it. Only targets have any
    counts: dict[str, int]
    # The values' shares by which the baseline guesses. All folds have the first one's: where two
    # values nearly tie, a fold's own would tend to name the one that its targets have less.
    baseline: list[float]
    numbers: Pieces[Numbers] | None = None  # the targets' true numbers, if there is a scale
    tail_truth: Pieces[Entries] | None = None  # targets by the values of the long tail


def has_label(has_value: Flags) -> Flags:
    """From a matrix of users by values, whether each user has any."""
    return np.asarray(has_value.any(axis=1))


def shares_of(labels: NDArray[Any]) -> Floats:
    """Divide each user's labels by their sum, so that a user with two values gives half to each."""
    return np.asarray(labels / np.maximum(labels.sum(axis=1, keepdims=True), 1), np.float32)


def fold_shares(settings: InferSettings) -> tuple[list[Share], list[Share]]:
    """The folds that are always held out, and those that complete the rotation after a holdout."""
    if settings.folds:
        return list(pairwise(np.linspace(0, 1, settings.folds + 1).tolist())), []
    later = ceil((1 - settings.holdout) / max(settings.holdout, InferSettings.holdout) - 1e-9)
    ends = np.linspace(settings.holdout, 1, later + 1).tolist()
    return [(0.0, settings.holdout)], list(pairwise(ends))


def assign_roles(
    engine: Engine,
    graph: Graph,
    disclosed: Pieces[pa.Table],
    targets: SavedTable | Sequence[Share],
    settings: InferSettings,
) -> list[Pieces[Roles]]:
    """The users' roles under the named targets, or else in each of these folds."""
    inputs = graph.users, graph.links.behaviors, disclosed
    if isinstance(targets, SavedTable):
        return [engine.map(_match_targets, *inputs, _send_targets(engine, graph, targets))]
    every = ceil(graph.links.shape.users / SAMPLED_USERS) if settings.summary_only else 1
    return [engine.map(partial(_hold_out, settings, share, every), *inputs) for share in targets]


def _hold_out(
    settings: InferSettings,
    share: Share,
    every: int,
    users: pa.Table,
    behaviors: Entries,
    disclosed: pa.Table,
) -> Roles:
    """Choose the targets by a seeded draw.

    Only the first fold predicts for undisclosed users, and for one in `every` so many.
    """
    discloses = flags_at(behaviors.span, disclosed["id"])
    is_target = discloses & (behaviors.row_counts() >= settings.min_behaviors)
    draws = seeded_draws(settings.seed, users["user"].filter(is_target))
    is_target[is_target] = (share[0] <= draws) & (draws < share[1])
    is_sampled = seeded_draws(settings.seed, "predicted", ids_in(behaviors.span)) * every < 1
    is_predicted = is_target | (~discloses & is_sampled & (share[0] == 0))
    return Roles(behaviors.span, discloses, is_target, is_predicted, users.slice(0, 0), every)


def _send_targets(engine: Engine, graph: Graph, targets: SavedTable) -> Pieces[list[pa.Table]]:
    """Mail each target's name to the one chunk that could hold it.

    Chunks are ranges of the sorted names, so each chunk's first name is enough to tell which.
    """
    firsts = pa.concat_tables(first for _, first in graph.users.answers)["user"][1:]

    def send(batch: Batch) -> Iterator[tuple[int, pa.Table]]:
        return scatter(range_of(firsts, batch.table["user"]), batch.table)

    return engine.send(send, [targets])


def _match_targets(
    users: pa.Table, behaviors: Entries, disclosed: pa.Table, named: list[pa.Table]
) -> Roles:
    names = pa.concat_tables([users.slice(0, 0), *named])["user"].unique().sort()
    is_target = pc.is_in(users["user"], names).to_numpy()
    unknown_targets = names.filter(pc.invert(pc.is_in(names, users["user"].combine_chunks())))
    discloses = flags_at(behaviors.span, disclosed["id"])
    return Roles(
        behaviors.span, discloses, is_target, is_target, pa.table({"user": unknown_targets})
    )


def split_categories(
    engine: Engine,
    links: Links,
    disclosed: Pieces[pa.Table],
    roles: Pieces[Roles],
    values: list[str],
    tail_sizes: pa.Table,
    sizes_include_targets: bool,
) -> LabelSplit:
    """Split the labels by their exact values.

    `tail_sizes` has the `value` and `size` of the values that are not modelled.
    """

    def labels(of_targets: bool, roles: Roles, rows: pa.Table) -> Flags:
        positions, users = positions_among(rows["value"], values), roles.rows_of(rows)
        kept = (positions >= 0) & (roles.is_target[users] == of_targets)
        has_value = np.zeros((len(roles.span), len(values)), bool)
        has_value[users[kept], positions[kept]] = True
        return has_value

    split = _split_labels(engine, links, values, labels, roles, disclosed)
    if not len(tail_sizes):
        return split
    counts, tail_values = split.counts, tail_sizes["value"].combine_chunks()
    hidden = 0 if sizes_include_targets else counts["scored_users"] + counts["targets_left_out"]
    shares = tail_sizes["size"].to_numpy() / max(1, counts["labelled_users"] - hidden)
    tail_truth = engine.map(partial(_in_tail, values, tail_values, True), roles, disclosed)
    positions = engine.map(partial(_tail_positions, values, tail_values), roles, disclosed)
    named = tail_sizes.filter(pc.field("size") >= MIN_NAMED_HOLDERS)["value"][:MAX_NAMED_VALUES]
    training = replace(split.training, tail=LongTail(shares, named.to_pylist(), positions))
    return replace(split, training=training, tail_truth=tail_truth)


def split_numbers(
    engine: Engine, links: Links, disclosed: Pieces[pa.Table], roles: Pieces[Roles], scale: Scale
) -> LabelSplit:
    """Split the labels by the bands that their numbers lie in."""

    def numbers(of_targets: bool, roles: Roles, rows: pa.Table) -> Numbers:
        return np.where(roles.is_target == of_targets, numbers_of(rows, roles.span, scale), np.nan)

    bands = [f"band {index + 1}" for index in range(len(scale.cuts) + 1)]
    split = _split_labels(
        engine, links, bands, lambda *inputs: scale.bands(numbers(*inputs)), roles, disclosed
    )
    blends = engine.map(lambda *inputs: scale.blend(numbers(False, *inputs)), roles, disclosed)
    hidden = engine.map(partial(numbers, True), roles, disclosed)
    training = replace(split.training, labels=blends, scale=scale)
    return replace(split, training=training, numbers=hidden)


def _split_labels(
    engine: Engine,
    links: Links,
    values: list[str],
    labels: Callable[[bool, Roles, pa.Table], Flags],
    roles: Pieces[Roles],
    disclosed: Pieces[pa.Table],
) -> LabelSplit:
    """`labels` gives a chunk's users by values: for the targets, or else for everyone else."""
    has_value, truth = (
        engine.map(partial(labels, of_targets), roles, disclosed) for of_targets in (False, True)
    )
    is_training = engine.map(_count_users, has_value, truth, roles, links.friends, links.behaviors)
    by_chunk, holders_by_chunk = zip(*is_training.answers, strict=True)
    counts = {name: sum(chunk[name] for chunk in by_chunk) for name in by_chunk[0]}
    holders, users = np.sum(holders_by_chunk, axis=0).tolist(), counts["training_users"]
    training = TrainingLabels(values, holders, users, has_value, has_value, is_training)
    return LabelSplit(training, roles, truth, counts, training.shares if users else [])


def _in_tail(
    values: Sequence[str], tail_values: pa.Array, of_targets: bool, roles: Roles, rows: pa.Table
) -> Entries:
    """Users by tail values, for the targets or else for the training users."""
    is_wanted = roles.is_target[roles.rows_of(rows)] == of_targets
    rows = rows.filter(is_wanted & (positions_among(rows["value"], values) < 0))
    positions = positions_among(rows["value"], tail_values)
    return Entries.of(
        roles.span, rows["id"].to_numpy(), np.where(positions < 0, len(tail_values), positions)
    )


def _tail_positions(
    values: Sequence[str], tail_values: pa.Array, roles: Roles, rows: pa.Table
) -> Ids:
    positions = np.where(roles.discloses & ~roles.is_target, len(tail_values), -1).astype(np.int32)
    in_tail = _in_tail(values, tail_values, False, roles, rows)
    np.minimum.at(positions, in_tail.rows, in_tail.columns)
    return positions


def _count_users(
    has_value: Flags, truth: Flags, roles: Roles, friends: Entries, behaviors: Entries
) -> PieceAndAnswer[Flags]:
    """Who is a training user. The answer is the chunk's counts, and each value's holders."""
    is_training, is_scored = has_label(has_value), has_label(truth)
    is_left_out = roles.discloses & ~is_training & ~is_scored
    unknown_targets = len(roles.unknown_targets)
    groups = {
        "labelled_users": roles.discloses,
        "training_users": is_training,
        "scored_users": is_scored,
        "labelled_users_with_friends": roles.discloses & (friends.row_counts() > 0),
        "labelled_users_with_behaviors": roles.discloses & (behaviors.row_counts() > 0),
        "labelled_users_left_out": is_left_out,
        "targets_left_out": is_left_out & roles.is_target,
    }
    counts = {name: int(group.sum()) for name, group in groups.items()} | {
        "predicted_users": int(roles.weights.sum()),
        "targets": int(roles.is_target.sum()) + unknown_targets,
        "targets_not_in_graph": unknown_targets,
    }
    return PieceAndAnswer(is_training, (counts, has_value.sum(axis=0)))


def label_caveats(counts: Mapping[str, int], values: Sequence[str]) -> Iterator[Caveat]:
    """Signs that a label stands for no value, or that the targets do not fit the other tables.

    `counts` are a graph's and its split's, and `values` has the commonest first.
    """
    for value in values:
        if value.casefold() in MISSING_MARKS:
            yield (doubt if value == values[0] else warning)(
                f"'{value}' was taken for a real value, but it often stands for a missing one, "
                f"which would distort the risk. If it means undisclosed, give --missing '{value}' "
                "where the tables are read; if not, give it a plainer name."
            )
    if unknown := counts["targets_not_in_graph"]:
        yield warning(
            f"{unknown:,} of the {counted(counts['targets'], 'target')} could not be found in any "
            "other table, and got the commonest values as guesses. Check that their ids are "
            "written alike."
        )


def count_by_column(
    engine: Engine,
    table: Pieces[Entries],
    chunking: Chunking,
    groups: int,
    groups_of: Callable[..., Any],
    *inputs: Pieces[Any],
) -> Pieces[Any]:
    """For each column of a table, such as an item, how many of its users are in each group.

    `groups_of` gets a chunk's entries and its pieces of the `inputs`, and gives a matrix of its
    users by groups. The result is a SciPy array of columns by groups, split by `chunking`.
    """

    def send(entries: Entries, *pieces: Any) -> Iterator[tuple[int, pa.Table]]:
        from scipy import sparse

        members = sparse.csr_array(groups_of(entries, *pieces), dtype=float)
        present = np.unique(entries.columns)
        holders = replace(entries, weights=None).in_columns(present).matrix(len(present))
        cells = (holders.T @ members).tocoo()
        ids = present[cells.row]
        rows = pa.table({"id": ids, "group": cells.col.astype(np.int32), "users": cells.data})
        return chunking.scatter(ids, rows)

    def gather(chunk: int, parts: list[pa.Table]) -> Any:
        from scipy import sparse

        span = chunking.span(chunk)
        if not parts:
            return sparse.csr_array((len(span), groups))
        ids, group, users = (column.to_numpy() for column in pa.concat_tables(parts).columns)
        return sparse.csr_array((users, (ids - span.start, group)), (len(span), groups))

    return engine.map(gather, chunking.chunks, engine.send(send, table, *inputs))
