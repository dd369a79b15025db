"""The content model: a softmax regression on a user's items, friends and other attributes.

"Content" is the user's own features, as opposed to the labels of the users around them. One model
is fitted for each masking. The features are weighted by TF-IDF: as with the words of a text, a
thing counts for more if the user has much of it (term frequency), and if few users have it (inverse
document frequency).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Counts, Flags, Floats, Ids
from leakgauge.attributes.attacker import GraphAttacker, signal
from leakgauge.attributes.labels import shares_of
from leakgauge.attributes.stacked import (
    FOLDS,
    FROM_BEHAVIORS,
    FROM_FRIENDS,
    FROM_FRIENDS_ATTRIBUTES,
    FROM_RARE_ATTRIBUTES,
    FROM_RATINGS,
    UNMASKED,
    own_attribute,
)
from leakgauge.attributes.stacked.fitting import (
    UserSample,
    log_loss,
    log_softmax,
    max_examples,
    minimize,
    user_sample,
)
from leakgauge.attributes.values import MAX_TRAITS, ChunkProfiles
from leakgauge.engines.engine import PieceAndAnswer, Pieces, numbers
from leakgauge.graph.chunks import Entries, UserRows, find_sorted, row_batches, take_rows

# The length of a user's row in each block of features, where that of their items is 1.
FRIEND_WEIGHT = 0.6
TRAIT_WEIGHT = 0.6
FRIENDS_TRAIT_WEIGHT = 0.6
# Friends' traits come from so many attributes, or from fewer if edges times attributes would pass
# `MAX_FRIENDS_TRAITS`.
FRIENDS_ATTRIBUTES = 16
MAX_FRIENDS_TRAITS = 100_000_000
# The model is fitted in one task, so it gets only the commonest features past these limits.
MAX_WEIGHTS = 5_000_000  # features times values
MAX_FEATURES = 500_000

MAX_RATING_CELLS = 500_000  # items times values; the most rated items are taken
# What ratings tell must be so many standard deviations above chance, and also this share of what
# the choice of items tells.
MIN_Z = 4.0
MIN_SHARE_OF_CHOICE = 0.2
LINEAR_UP_TO = 5.0  # larger ratings, such as counts of plays, count by their logarithm

PENALTIES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)  # as LIBLINEAR's C, the strongest first
# The penalty is chosen on two folds, or on as many as it takes to hold out so many users.
HELD_OUT_USERS = 20_000
SELF_TRAINING_ROUNDS = 2
MIN_GAIN = 0.003  # the share of the held-out loss that a penalty must save, to try a weaker one
_LOGIT_SCALES = np.geomspace(0.25, 16, 19, dtype=np.float32)

Sums = NDArray[np.float64]
KeyCounts = tuple[Counts, Counts]  # ascending keys, and the count of each


@dataclass(frozen=True)
class FeatureBlock:
    """One group of features: a sparse matrix of users by things that they have."""

    read: Callable[[GraphAttacker], Pieces[Entries]]  # from whichever graph an attacker sees
    width: int
    weight: float | None  # the length of its TF-IDF rows; None takes the entries as they are
    kind: str | list[str]  # of evidence: for all columns, or for each


@dataclass(frozen=True, eq=False)
class ContentFeatures:
    rows: Pieces[Any]  # a SciPy array of users by features, block after block, and then a constant
    blocks: list[Ids]  # for each block, those of its columns that are features
    kinds: NDArray[Any]  # the kind of evidence in each feature but the constant
    capped: bool  # some features or training users were left out
    read: Callable[[GraphAttacker], Pieces[Any]]  # the same `rows` of a changed graph


@signal("build features", user_sample, reads=("edges", "behaviors", "disclosures"))
def content_features(attacker: GraphAttacker, sample: Pieces[UserSample]) -> ContentFeatures:
    return feature_rows(attacker, sample, list(_blocks(attacker, sample)))


def feature_rows(
    attacker: GraphAttacker, sample: Pieces[UserSample], blocks: Sequence[FeatureBlock]
) -> ContentFeatures:
    """The features are the commonest things that two or more examples have."""
    engine, users = attacker.engine, attacker.links.shape.users
    values = len(attacker.training.values)
    most = min(MAX_FEATURES, MAX_WEIGHTS // values)
    inputs, weights = [block.read(attacker) for block in blocks], [each.weight for each in blocks]
    # While they are counted, the blocks' columns are numbered one after another from these starts.
    starts = np.cumsum([0, *(block.width for block in blocks)], dtype=np.int64)

    def count_among_examples(sample: UserSample, *parts: Entries) -> KeyCounts:
        keys = [
            entries.columns[sample.is_example[entries.rows]] + starts[index]
            for index, entries in enumerate(parts)
        ]
        return np.unique(np.concatenate(keys), return_counts=True)

    chosen = _commonest_keys(
        engine.reduce(count_among_examples, _add_counts, sample, *inputs), most
    )
    ends = np.searchsorted(chosen, starts[1:-1])
    columns = [
        (keys - starts[index]).astype(np.int32) for index, keys in enumerate(np.split(chosen, ends))
    ]

    def count_among_all(*parts: Entries) -> NDArray[np.intp]:
        pairs = zip(parts, columns, strict=True)
        counts = [
            np.bincount(part.in_columns(kept).columns, minlength=len(kept)) for part, kept in pairs
        ]
        return np.concatenate(counts)

    holders = engine.reduce(count_among_all, np.add, *inputs)
    rarities = np.split(1 + np.log((1 + users) / (1 + holders)), ends)  # the IDF

    def rows(*parts: Entries) -> Any:
        from scipy import sparse

        matrices = [
            _tf_idf(part.in_columns(columns[index]), rarities[index], weights[index])
            for index, part in enumerate(parts)
        ]
        constant = np.ones((len(parts[0].span), 1), np.float32)
        return sparse.csr_array(sparse.hstack([*matrices, constant], "csr"))

    feature_kinds = [
        block.kind if isinstance(block.kind, str) else block.kind[column]
        for block, kept in zip(blocks, columns, strict=True)
        for column in kept.tolist()
    ]
    capped = len(chosen) == most or attacker.training.users > max_examples(values)
    capped |= bool(attacker.other_attributes and attacker.other_attributes.capped)

    def read(other: GraphAttacker) -> Pieces[Any]:
        return other.engine.map(rows, *(block.read(other) for block in blocks))

    kinds = np.array(feature_kinds, object)
    return ContentFeatures(engine.map(rows, *inputs), columns, kinds, capped, read)


def _add_counts(first: KeyCounts, second: KeyCounts) -> KeyCounts:
    keys, positions = np.unique(np.append(first[0], second[0]), return_inverse=True)
    return keys, np.bincount(positions, np.append(first[1], second[1])).astype(np.int64)


def _commonest_keys(counted: KeyCounts, most: int) -> Counts:
    """The `most` commonest keys, in ascending order. A key that was counted once is left out."""
    keys, counts = counted
    return np.sort(keys[np.argsort(-counts, kind="stable")[: min(most, (counts > 1).sum())]])


def _blocks(attacker: GraphAttacker, sample: Pieces[UserSample]) -> Iterator[FeatureBlock]:
    """Every group of features. explaining.py relies on the order of the first three."""
    shape, others = attacker.links.shape, attacker.other_attributes
    yield FeatureBlock(lambda seen: seen.links.behaviors, shape.items, 1.0, FROM_BEHAVIORS)
    yield FeatureBlock(lambda seen: seen.links.friends, shape.users, FRIEND_WEIGHT, FROM_FRIENDS)
    if deviations := _rating_deviations(attacker, sample):
        yield FeatureBlock(deviations, shape.items, None, FROM_RATINGS)
    if not (others and len(others.trait_attributes)):
        return

    def own_traits(seen: GraphAttacker) -> Pieces[Entries]:
        assert seen.other_attributes
        return seen.other_attributes.traits(seen.engine)

    def of_friends(seen: GraphAttacker) -> Pieces[Entries]:
        assert seen.other_attributes
        attributes = min(FRIENDS_ATTRIBUTES, 1 + MAX_FRIENDS_TRAITS // (2 * shape.edges))
        everyone = seen.other_attributes.as_friends.whole()
        return seen.engine.map(partial(_friends_traits, attributes), seen.links.friends, everyone)

    owners = [*map(own_attribute, others.names), FROM_RARE_ATTRIBUTES]
    kinds = [owners[owner] for owner in others.trait_attributes.tolist()]
    yield FeatureBlock(own_traits, len(kinds), TRAIT_WEIGHT, kinds)
    if shape.edges:
        yield FeatureBlock(of_friends, len(kinds), FRIENDS_TRAIT_WEIGHT, FROM_FRIENDS_ATTRIBUTES)


def _friends_traits(
    attributes: int, friends: Entries, everyone: Sequence[ChunkProfiles]
) -> Entries:
    """Users by traits: how many of their friends have each, for the first few attributes."""
    from scipy import sparse

    codes = [profiles.codes[:, :attributes] for profiles in everyone]
    counts = sparse.csr_array((len(friends.span), MAX_TRAITS), dtype=np.float32)
    for part in (friends[index] for index in row_batches(len(friends), attributes)):
        theirs = take_rows(codes, part.columns)
        edges, positions = np.nonzero(theirs >= 0)
        counts += Entries(part.span, part.rows[edges], theirs[edges, positions]).matrix(MAX_TRAITS)
    cells = counts.tocoo()
    return Entries.of(friends.span, cells.row + friends.span.start, cells.col, cells.data)


def _tf_idf(entries: Entries, rarities: NDArray[np.float64], length: float | None) -> Any:
    """Weight the entries by TF-IDF and scale each row to this length; without one, leave them."""
    if length is None:
        return entries.matrix(len(rarities))
    size = np.abs(entries.weights_or_ones, dtype=float)
    # The usual 1 + log(size) fails below 1. There, ratings still differ, and 0 differs from none.
    frequency = np.where(size < 1, (1 + size) / 2, 1 + np.log(np.maximum(size, 1)))
    weights = (
        np.where(entries.weights_or_ones < 0, -frequency, frequency) * rarities[entries.columns]
    )
    norms = np.sqrt(np.bincount(entries.rows, weights**2, len(entries.span)))
    return entries.weighted(weights * length / norms[entries.rows]).matrix(len(rarities))


def _rating_deviations(
    attacker: GraphAttacker, sample: Pieces[UserSample]
) -> Callable[[GraphAttacker], Pieces[Entries]] | None:
    """Each rating's distance from its item's mean, as users by items in rows of about unit length.

    In TF-IDF features that distance is drowned by the choice of items. Features of its own double
    the content model's time, so this gives None where the ratings tell too little.
    """
    engine, training, behaviors = attacker.engine, attacker.training, attacker.links.behaviors

    def of_examples(ratings: Entries, sample: UserSample) -> Entries:
        return ratings[(sample.is_example & (sample.folds >= 0))[ratings.rows]]

    def rated(ratings: Entries, sample: UserSample) -> KeyCounts:
        return np.unique(of_examples(ratings, sample).columns.astype(np.int64), return_counts=True)

    if len(set().union(*engine.ask(_extremes, behaviors))) < 2:  # all ratings are the same
        return None
    counted = engine.reduce(rated, _add_counts, behaviors, sample)
    items = _commonest_keys(counted, MAX_RATING_CELLS // len(training.values)).astype(np.int32)
    if not len(items):
        return None

    def examples(ratings: Entries, sample: UserSample, labels: Flags) -> list[Any]:
        """Their ratings to the powers 0, 1 and 2, and their labels."""
        ratings = of_examples(ratings, sample).in_columns(items)
        users, damped = np.unique(ratings.rows), _damped(ratings)
        powers = (ratings.weighted(damped**power).matrix(len(items)) for power in range(3))
        return [*(matrix.tocsr()[users] for matrix in powers), shares_of(labels[users])]

    def add_up(_: int, by_chunk: list[list[Any]]) -> Sums:
        """Sums over raters, by the rating's power and by item.

        The last axis has that power times 1, times each label, and times each label squared.
        """
        from scipy import sparse

        *powers, labels = zip(*by_chunk, strict=True)
        shares = np.vstack(labels)
        columns = np.column_stack([np.ones(len(shares)), shares, shares**2])
        return np.array([sparse.vstack(parts).T @ columns for parts in powers])

    by_chunk = engine.map(examples, behaviors, sample, training.labels)
    (sums,) = engine.ask(add_up, numbers(1), by_chunk.whole())
    raters, totals, squares = sums[:, :, 0]
    means, spreads = totals / raters, squares - totals**2 / raters
    if not _tell_enough(sums, means, spreads):
        return None
    unit = np.sqrt(spreads.sum() / raters.sum())

    def deviations(ratings: Entries) -> Entries:
        positions, is_known = find_sorted(items, ratings.columns)
        ratings, positions = ratings[is_known], positions[is_known]
        distances = (_damped(ratings) - means[positions]) / unit
        return ratings.weighted(distances / np.sqrt(ratings.row_counts()[ratings.rows]))

    return lambda seen: seen.engine.map(deviations, seen.links.behaviors)


def _extremes(ratings: Entries) -> list[float]:
    values = ratings.weights_or_ones
    return [float(values.min()), float(values.max())] if len(values) else []


def _damped(ratings: Entries) -> NDArray[Any]:
    """About linear up to `LINEAR_UP_TO`, and logarithmic past it."""
    return np.asarray(np.arcsinh(ratings.weights_or_ones.astype(float) / LINEAR_UP_TO))


def _tell_enough(sums: Sums, means: Sums, spreads: Sums) -> bool:
    """Whether ratings go with labels, by a chi-squared statistic that is summed over all items."""
    raters = sums[0, :, :1]
    # `sums` is as `add_up` makes it, and `spreads` has each item's sum of squared deviations.
    (labels, squared), (weighted, _) = (np.hsplit(of_power[:, 1:], 2) for of_power in sums[:2])
    shares = labels.sum(axis=0) / raters.sum()
    variances = np.maximum(squared.sum(axis=0) / raters.sum() - shares**2, 1e-9)
    varies = spreads > 1e-5 * sums[2, :, 0]
    by_choice = (labels - raters * shares) ** 2 / raters / variances - 1
    by_rating = (weighted - means[:, None] * labels)[varies] ** 2 / spreads[varies, None]
    excess = (by_rating / variances - 1).sum()
    by_chance = MIN_Z * 2 * np.sqrt(by_rating.size)
    return bool(excess > max(by_chance, MIN_SHARE_OF_CHOICE * by_choice.sum()))


@dataclass(frozen=True, eq=False)
class ContentExamples(UserRows):
    """Users to learn from. Those without a label have shares of zero, and the fold -1."""

    features: Any
    shares: Floats  # of each value among the user's own
    folds: NDArray[np.int8]
    is_validation_user: Flags  # whether models may be compared on the user
    offsets: Floats  # logits that are given, and that the model adds to


@dataclass(frozen=True, eq=False)
class HeldOutLogits:
    """What one fold's model says of the validation users in that fold, and their true labels."""

    logits: Floats
    shares: Floats
    converged: bool


@dataclass(frozen=True, eq=False)
class LinearModel:
    features: ContentFeatures
    # For each masking: features by values. The last is the others' mean. Each one's answer is its
    # intercepts, which are the weights for the constant feature.
    weights: Pieces[Floats]
    c: float  # the penalty that was chosen
    loss: float  # on held-out users, if the logits are multiplied by `scale`
    scale: float
    self_trained: bool  # whether it also learned from its own guesses
    converged: bool


@signal("fit content", user_sample, content_features, reads=("disclosures", "validation"))
def content_model(
    attacker: GraphAttacker, sample: Pieces[UserSample], features: ContentFeatures
) -> LinearModel:
    return fit_linear(attacker, sample, features, may_self_train=True)


def fit_linear(
    attacker: GraphAttacker,
    sample: Pieces[UserSample],
    features: ContentFeatures,
    earlier: LinearModel | None = None,
    may_self_train: bool = False,
) -> LinearModel:
    """Cross-validation chooses the penalty, and whether to learn from unlabelled users too.

    With an `earlier` model, this one learns what to add to that one's logits. If that gains
    nothing, the earlier one is returned.
    """
    engine, training = attacker.engine, attacker.training
    inputs: list[Pieces[Any]] = [
        sample,
        features.rows,
        training.labels,
        training.is_validation_user,
    ]
    inputs += [earlier.features.rows, earlier.weights.whole()] if earlier else []
    examples_of = partial(_examples_of, earlier.scale if earlier else 1.0, training.base_rates)
    examples = engine.map(_join, numbers(1), engine.map(examples_of, *inputs).whole())
    labelled_share, validation_users = examples.answers[0]
    may_self_train &= labelled_share < 0.5
    needed = FOLDS if may_self_train else ceil(FOLDS * HELD_OUT_USERS / max(1, validation_users))
    folds = numbers(min(FOLDS, max(2, needed)))
    best = engine.map(partial(_fit_fold, PENALTIES[0]), folds, examples.shared())
    chosen, best_loss, tried = PENALTIES[0], _held_out_loss(best)[0], list(best.answers)
    for c in PENALTIES[1:]:
        fits = engine.map(partial(_fit_fold, c), folds, examples.shared(), best)
        tried += fits.answers
        loss, before = _held_out_loss(fits)[0], best_loss
        if loss < best_loss:
            best, chosen, best_loss = fits, c, loss
        if not loss <= (1 - MIN_GAIN) * before:
            break
    self_trained = False
    if may_self_train:
        fits = engine.map(partial(_self_train, chosen), folds, examples.shared(), best)
        tried += fits.answers
        if _held_out_loss(fits)[0] < best_loss:
            best, self_trained = fits, True
    by_fold, gains = [best.whole()], earlier is None or best_loss < earlier.loss
    if gains and (rest := range(len(folds.keys), FOLDS)):
        fits = engine.map(partial(_fit_fold, chosen), Pieces(rest, "key"), examples.shared())
        tried += fits.answers
        by_fold.append(fits.whole())
    # Every fit must converge, since one that stopped short may have lost for that reason alone.
    converged = all(fold.converged for fold in tried) and (earlier is None or earlier.converged)
    if earlier and not gains:
        return replace(earlier, converged=converged)
    weights = engine.map(_weights_for_masking, numbers(FOLDS + 1), *by_fold)
    return LinearModel(features, weights, chosen, *_held_out_loss(best), self_trained, converged)


def held_out_logits(
    folds: NDArray[np.int8], features: Any, weights: list[Floats], scale: float, base_rates: Floats
) -> Floats:
    """What a model says of users under the masking that hides each, at its `LinearModel.scale`."""
    logits = np.zeros((len(folds), len(base_rates)), np.float32)
    for fold in np.unique(folds):  # the fold -1 finds the last masking, which hides nobody
        logits[folds == fold] = features[folds == fold] @ weights[fold]
    return np.asarray(np.log(base_rates) + np.float32(scale) * (logits - np.log(base_rates)))


def _examples_of(
    scale: float,
    base_rates: Floats,
    sample: UserSample,
    features: Any,
    has_value: Flags,
    is_validation_user: Flags,
    *earlier: Any,
) -> ContentExamples:
    """`earlier` has any earlier model's features and weights."""
    kept = sample.is_example
    shares, folds = shares_of(has_value[kept]), sample.folds[kept]
    offsets = np.zeros((len(folds), 1), np.float32)
    if earlier:
        offsets = held_out_logits(folds, earlier[0][kept], earlier[1], scale, base_rates)
    return ContentExamples(features[kept], shares, folds, is_validation_user[kept], offsets)


def _join(_: int, by_chunk: list[ContentExamples]) -> PieceAndAnswer[ContentExamples]:
    """The answer is the share of the examples with a label, and the number of validation users."""
    examples = ContentExamples.joined(*by_chunk)
    return PieceAndAnswer(
        examples, (float((examples.folds >= 0).mean()), int(examples.is_validation_user.sum()))
    )


def fit_softmax(
    rows: Any, shares: Floats, c: float, start: Floats, offsets: Floats | float = 0.0
) -> tuple[Floats, bool]:
    """The weights, and whether their fit converged. The last feature is the constant."""
    penalty = np.full((rows.shape[1], 1), 1 / c, np.float32)
    penalty[-1] = 0.1  # only enough to keep the intercept of an absent value finite
    # A model that adds to another has features that most users have. Those would all move with the
    # intercept, which slows the search. So it runs on centred ones, and the intercept makes up.
    columns, adds = rows.T.tocsr(), np.any(offsets)
    means = np.zeros(rows.shape[1], np.float32)
    if adds:
        means[:-1] = columns.sum(axis=1)[:-1] / rows.shape[0]

    def shifted(weights: Floats, sign: int) -> Floats:
        if not adds:
            return weights
        return np.vstack([weights[:-1], weights[-1] + sign * means @ weights], dtype=np.float32)

    def loss(centred: Floats) -> tuple[float, Floats]:
        weights = shifted(centred, -1)
        logits, gradient = rows @ weights, penalty * weights
        if adds:
            logits += offsets
        total, errors = log_loss(logits, shares)
        total += float(np.vdot(gradient, weights)) / 2
        gradient += columns @ errors
        return total, gradient - means[:, None] * gradient[-1] if adds else gradient

    squares = np.asarray(columns.power(2).sum(axis=1), np.float32).reshape(-1, 1)
    spreads = np.maximum(squares - rows.shape[0] * means[:, None] ** 2, 0)
    best, converged = minimize(loss, shifted(start, 1), spreads / (2 * shares.shape[1]) + penalty)
    return shifted(best, -1), converged


def _fit_fold(
    c: float, fold: int, examples: ContentExamples, *start: Floats
) -> PieceAndAnswer[Floats]:
    """Fit without one fold. `start` holds the weights to start from, if there are any."""
    known = examples[(examples.folds >= 0) & (examples.folds != fold)]
    zeros = np.zeros((examples.features.shape[1], examples.shares.shape[1]), np.float32)
    fitted = fit_softmax(
        known.features, known.shares, c, start[0] if start else zeros, known.offsets
    )
    return _with_held_out_logits(fold, examples, *fitted)


def _self_train(
    c: float, fold: int, examples: ContentExamples, weights: Floats
) -> PieceAndAnswer[Floats]:
    """Refit with the more confident half of each value's predictions taken as labels."""
    converged = True
    is_known = (examples.folds >= 0) & (examples.folds != fold)
    for _ in range(SELF_TRAINING_ROUNDS):
        logs = log_softmax(examples.features @ weights)
        guesses, confidence = logs.argmax(axis=1), logs.max(axis=1)
        shares = examples.shares * is_known[:, None]
        for value in np.unique(guesses[~is_known]):
            users = np.flatnonzero(~is_known & (guesses == value))
            shares[users[confidence[users] > np.median(confidence[users])], value] = 1
        taken = shares.any(axis=1)
        weights, has_converged = fit_softmax(examples.features[taken], shares[taken], c, weights)
        converged &= has_converged
    return _with_held_out_logits(fold, examples, weights, converged)


def _with_held_out_logits(
    fold: int, examples: ContentExamples, weights: Floats, converged: bool
) -> PieceAndAnswer[Floats]:
    held_out = examples[examples.is_validation_user & (examples.folds == fold)]
    logits = held_out.features @ weights + held_out.offsets
    return PieceAndAnswer(weights, HeldOutLogits(logits, held_out.shares, converged))


def _held_out_loss(fits: Pieces[Floats]) -> tuple[float, float]:
    """At the best scaling of the logits, since the combiner will find that; and that scale."""
    logits = np.vstack([fold.logits for fold in fits.answers])
    shares = np.vstack([fold.shares for fold in fits.answers])
    usual = np.log(shares.sum(axis=0) + 1)
    return min(
        (log_loss(usual + scale * (logits - usual), shares)[0], float(scale))
        for scale in _LOGIT_SCALES
    )


def _weights_for_masking(masking: int, *parts: list[Floats]) -> PieceAndAnswer[Floats]:
    by_fold = [weights for part in parts for weights in part]
    weights = np.mean(by_fold, axis=0) if masking == UNMASKED else by_fold[masking]
    return PieceAndAnswer(weights, weights[-1:].copy())
