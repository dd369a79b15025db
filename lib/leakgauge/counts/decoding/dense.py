"""The decoder `bayes` for designs so dense that belief propagation fails.

Expectation propagation gives each bit's probability, and on very small designs Metropolis sampling
then refines that.

The first replaces each bit's prior and each count's likelihood by a normal curve, called a site.
With normal curves the problem is linear, and can be solved. The solution tells each site what all
the other sites believe about its variable, which is called its cavity. The site is then refitted,
so that site times cavity has the mean and variance of the true prior or likelihood times cavity.

A normal curve is given here by its mean and variance, or by its precision (1 / variance) and its
field (mean / variance), in which form curves multiply by adding.

Twins are users who are in exactly the same counts, and they share one site. With a site each, they
would pass a 1 back and forth between them, and keep the rest from converging.
"""

from __future__ import annotations

from math import log
from typing import Any

import numpy as np
from scipy.special import expit, gammaln, log_ndtr, logit

from leakgauge.arrays import Reals
from leakgauge.compiling import compiled, vectorised
from leakgauge.counts.decoding.beliefs import slope_and_curvature
from leakgauge.counts.decoding.problem import Design, Twins, next_rate, users_with_rarer_bit
from leakgauge.counts.defenses import base_rate
from leakgauge.counts.mechanisms import CountEvidence

MAX_ROUNDS = 100
TOLERANCE = 2e-3  # the run has converged when no probability changes by this much in a round
# Users whom few counts tell apart can oscillate for ever, but a few such cannot move the risk. So
# a run also counts as converged if its last total change is this share of the rarer bit's users.
HARMLESS_CHANGE = 0.02
STEP_SIZE = 0.5  # what share of the way a site moves to its refitted form
LEAST_COUNT_VARIANCE = 1e-4
LEAST_LAPLACE_SCALE = 0.3  # below this a count is nearly exact, whatever the shape of its noise
# In multiplications a round. Past it, all bits' sites share one variance, and all counts' another.
MAX_SEPARATE_VARIANCES_COST = 1e9

# For sampling:
CHAIN_ROUNDS = 1_000  # each of as many moves as there are users
LEAST_MOVES = 100_000
MAX_SAMPLED_CELLS = 500_000  # users times articles; past it, expectation propagation is accurate
# A chain may pass through bits that give impossible counts. It pays this much log-likelihood for
# each unit by which a count lies outside its limits.
IMPOSSIBLE_COUNT_PENALTY = 2.0
ANNEALING_START = 0.15  # the weight of the likelihood when annealing starts, which then rises to 1
ANNEALING_SHARE, BURN_IN_SHARE = 0.3, 0.4  # of the rounds
STUCK_CHAIN_GAP = 8.0  # a chain is dropped if its mean log-posterior is this far below the other's

# Let B be `Twins.array`, and S = B diag(bit variances) Bᵀ + diag(count variances). For a
# residual e of the counts, a solver returns S⁻¹e, the diagonal of BᵀS⁻¹B, and the diagonal of S⁻¹.
_LinearSolution = tuple[Reals, Reals, Reals]


def _solve_with_separate_variances(
    twins: Twins, bit_variances: Reals, count_variances: Reals, residual: Reals
) -> _LinearSolution:
    from scipy.linalg import cholesky, lapack

    scaled = twins.array * np.sqrt(bit_variances)
    factor = cholesky(scaled @ scaled.T + np.diag(count_variances), lower=True, check_finite=False)
    inverse = lapack.dtrtri(factor, lower=True)[0]
    whitened = inverse @ twins.array
    return inverse.T @ (inverse @ residual), (whitened**2).sum(axis=0), (inverse**2).sum(axis=0)


def _solve_with_shared_variances(
    twins: Twins, bit_variances: Reals, count_variances: Reals, residual: Reals
) -> _LinearSolution:
    """Reuses the design's eigenvectors in every round, and gives each diagonal as its mean."""
    bit_variance, count_variance = bit_variances[0], count_variances[0]
    values, vectors = twins.spectrum
    articles, groups = twins.array.shape
    inverses = 1 / (bit_variance * values + count_variance)
    step = vectors @ (bit_variance * inverses * (residual @ twins.array @ vectors))
    trace = inverses.sum() + (articles - len(values)) / count_variance
    return (
        (residual - twins.array @ step) / count_variance,
        np.full(groups, values @ inverses / groups),
        np.full(articles, trace / articles),
    )


def _truncated_moments(
    mean: Reals, variance: Reals, low: Reals, high: Reals
) -> tuple[Reals, Reals]:
    """The mean and variance of a normal curve that is cut to an interval.

    For accuracy, the interval is mirrored into the lower tail, and one that lies over 30 standard
    deviations away is shifted to there.
    """
    deviation = np.sqrt(variance)
    side = np.where(2 * mean > low + high, 1.0, -1.0)
    first, second = side * (low - mean) / deviation, side * (high - mean) / deviation
    shift = np.minimum(np.maximum(first, second) + 30, 0)
    a, b = np.minimum(first, second) - shift, np.maximum(first, second) - shift
    log_mass = log_ndtr(b) + np.log1p(-np.exp(log_ndtr(a) - log_ndtr(b)))
    at_a, at_b = (np.exp(-(end**2) / 2 - log_mass) / np.sqrt(2 * np.pi) for end in (a, b))
    variance_left = np.clip(1 + a * at_a - b * at_b - (at_a - at_b) ** 2, 1e-6, 1)
    return mean + side * deviation * (at_a - at_b + shift), variance * variance_left


@compiled
def laplace_moments(mean: Any, variance: Any, published: Any, scale: float) -> tuple[Any, Any]:
    """Each true count's posterior mean and variance, once its published count is seen."""
    means, variances = np.empty(len(mean)), np.empty(len(mean))
    for at in range(len(mean)):
        slope, curvature = slope_and_curvature(published[at] - mean[at], variance[at], scale)
        means[at] = mean[at] + variance[at] * slope
        variances[at] = variance[at] * max(1 - variance[at] * curvature, 1e-9)
    return means, variances


def _count_moments(
    evidence: CountEvidence, cavity_mean: Reals, cavity_variance: Reals
) -> tuple[Reals, Reals]:
    """Each true count's mean and variance, under its cavity and its Laplace noise or its limits."""
    if evidence.laplace_scale > LEAST_LAPLACE_SCALE:
        moments: tuple[Reals, Reals] = laplace_moments(
            cavity_mean, cavity_variance, evidence.mean, evidence.laplace_scale
        )
        return moments
    margin = np.where(evidence.variance > 0, 0.5, LEAST_COUNT_VARIANCE**0.5)
    low, high = 1.0 * evidence.low - margin, 1.0 * evidence.high + margin
    return _truncated_moments(cavity_mean, cavity_variance, low, high)


class _GroupPriors:
    """The binomial prior of each unknown of the `Twins`."""

    def __init__(self, twins: Twins, priors: Reals | None) -> None:
        sizes = twins.sizes
        self.root_sizes = np.sqrt(sizes)
        # An outcome is one group having one number of ones. All outcomes lie in flat arrays, in
        # which each group's run from no ones to all.
        self._groups = np.repeat(np.arange(len(sizes)), sizes + 1)
        self._starts = np.searchsorted(self._groups, np.arange(len(sizes)))
        self._ones = np.arange(len(self._groups)) - self._starts[self._groups]
        # The logarithm of each outcome's binomial coefficient, up to a constant for its group.
        self._log_ways = -gammaln(self._ones + 1) - gammaln(sizes[self._groups] - self._ones + 1)
        self._priors = np.zeros(len(sizes))  # the log-odds that a group adds to the rate's
        if priors is not None:
            self._priors = logit(np.bincount(twins.of_user, expit(priors)) / sizes)

    def moments(self, rate: float, field: Reals, precision: Reals) -> tuple[Reals, Reals]:
        """Each unknown's mean and variance, under its binomial prior and its cavity."""
        groups = self._groups
        value = self._ones / self.root_sizes[groups]
        logs = self._log_ways + self._ones * (logit(rate) + self._priors[groups])
        logs += value * (field[groups] - precision[groups] * value / 2)
        weights = np.exp(logs - np.maximum.reduceat(logs, self._starts)[groups])
        weights /= np.bincount(groups, weights)[groups]
        mean = np.add.reduceat(weights * value, self._starts)
        return mean, np.add.reduceat(weights * (value - mean[groups]) ** 2, self._starts)


def propagate_expectations(
    design: Design, evidence: CountEvidence, priors: Reals | None, known_rate: float | None
) -> tuple[Reals, int, bool]:
    """Each user's probability of a 1, the number of rounds taken, and whether the run converged.

    The rate is estimated along the way, unless it is known. `priors` are log-odds for each user,
    added to the rate's.
    """
    twins, articles, users = design.twins, design.articles, design.users
    shares_variances = articles**2 * (articles + 2 * len(twins.sizes)) > MAX_SEPARATE_VARIANCES_COST
    solve = _solve_with_shared_variances if shares_variances else _solve_with_separate_variances

    def pooled(per_site: Reals) -> Reals:
        return np.full(len(per_site), per_site.mean()) if shares_variances else per_site

    # Other counts keep the normal curve of their evidence.
    is_rounded = evidence.likelihood is None and bool(evidence.variance.any())
    refits_counts = is_rounded or evidence.laplace_scale > LEAST_LAPLACE_SCALE

    rate = known_rate or base_rate(evidence.mean.sum(), len(design.members))
    rate = min(max(rate, 1 / (users + 1)), users / (users + 1))
    groups, probabilities = _GroupPriors(twins, priors), np.full(users, rate)
    bit_mean = rate * groups.root_sizes
    bit_variance = np.full(len(twins.sizes), rate * (1 - rate))
    count_mean = evidence.mean
    count_variance = pooled(np.maximum(evidence.variance, LEAST_COUNT_VARIANCE))
    for round_number in range(1, MAX_ROUNDS + 1):
        residual = count_mean - twins.array @ bit_mean
        scaled_residual, group_diagonal, count_diagonal = solve(
            twins, bit_variance, count_variance, residual
        )

        # Each group's cavity, and its posterior under that and its true prior.
        variance_left = np.maximum(1 - bit_variance * group_diagonal, 1e-9)
        precision = group_diagonal / variance_left
        field = bit_mean * precision + scaled_residual @ twins.array / variance_left
        mean, variance = groups.moments(rate, field, precision)
        probabilities, before = (mean / groups.root_sizes).clip(0, 1)[twins.of_user], probabilities
        if round_number > 2 and np.abs(probabilities - before).max() < TOLERANCE:
            return probabilities, round_number, True
        rate = known_rate or next_rate(probabilities, priors, rate)

        # Refit the bits' sites.
        site_variance = 1 / np.maximum(1 / pooled(np.maximum(variance, 1e-8)) - precision, 0.5)
        site_mean = mean + site_variance * (mean * precision - field)
        bit_mean = bit_mean + STEP_SIZE * (site_mean - bit_mean)
        bit_variance = bit_variance + STEP_SIZE * (site_variance - bit_variance)

        if refits_counts:
            cavity_variance = np.maximum(1 / count_diagonal - count_variance, 1e-2)
            cavity_mean = count_mean - scaled_residual / count_diagonal
            mean, variance = _count_moments(evidence, cavity_mean, cavity_variance)
            site_precision = np.clip(
                1 / pooled(variance) - 1 / cavity_variance, 1e-6, 1 / LEAST_COUNT_VARIANCE
            )
            site_field = mean * site_precision + (mean - cavity_mean) / cavity_variance
            count_field = STEP_SIZE * site_field + (1 - STEP_SIZE) * count_mean / count_variance
            count_variance = 1 / (STEP_SIZE * site_precision + (1 - STEP_SIZE) / count_variance)
            count_mean = count_field * count_variance
    last_change = np.abs(probabilities - before).sum()
    is_harmless = bool(last_change <= HARMLESS_CHANGE * users_with_rarer_bit(users, rate))
    return probabilities, MAX_ROUNDS, is_harmless


def sample_bits(
    design: Design,
    evidence: CountEvidence,
    guess: Reals,
    random: np.random.Generator,
    priors: Reals | None = None,
) -> Reals | None:
    """Each user's probability of a 1, or None if no chain found bits that fit the counts.

    The posterior uses the defense's own likelihood, and a prior under which every number of ones is
    equally likely.

    One chain starts from the probabilities in `guess`. The other starts with the commoner bit for
    everyone, and is annealed. `priors` are log-odds for each user. They bear on which users are the
    ones, and not on how many there are.
    """
    # Article a's log-likelihood of the count c is log_likelihoods[offsets[a] + c]. The counts run
    # from -1 to the article's size + 1, so that a step off either end can be looked up.
    widths = design.sizes + 3
    offsets = np.cumsum(widths) - widths + 1
    articles = np.repeat(np.arange(design.articles), widths)
    counts = np.arange(widths.sum()) - offsets[articles]
    nearest = np.clip(counts, evidence.low[articles], evidence.high[articles])
    penalties = IMPOSSIBLE_COUNT_PENALTY * np.abs(counts - nearest)
    log_likelihoods = evidence.log_likelihood(articles, nearest) - penalties
    memberships = np.ascontiguousarray(design.array.T, np.float32)

    # For each number of ones, the total prior weight of all ways to choose them. Dividing by that
    # makes every number equally likely.
    priors = np.zeros(design.users) if priors is None else priors
    log_ways = np.append(0.0, np.full(design.users, -np.inf))
    for log_odds in priors:
        log_ways[1:] = np.logaddexp(log_ways[1:], log_ways[:-1] + log_odds)

    chains = []
    commoner_bits = np.full(design.users, guess.mean() > 0.5)
    for bits, first_weight in [(guess > 0.5, 1.0), (commoner_bits, ANNEALING_START)]:
        bit_sums, samples, log_posterior_sum = _run_chain(
            memberships,
            log_likelihoods,
            offsets + design.counts(bits),
            offsets + evidence.low,
            offsets + evidence.high,
            priors,
            log_ways,
            bits,
            first_weight,
            random,
        )
        if samples:
            chains.append((log_posterior_sum / samples, bit_sums / samples))
    if not chains:
        return None
    best = max(log_posterior for log_posterior, _ in chains)
    answers = [means for log_posterior, means in chains if log_posterior > best - STUCK_CHAIN_GAP]
    if np.ptp(answers, axis=0).max() > 0.5:
        # Chains that fit equally well and yet disagree have not mixed, so the guess counts too.
        answers.append(guess)
    return np.asarray(np.mean(answers, axis=0))


@vectorised
def _log_likelihood_change(rising: Any, falling: Any, if_up: Any, if_down: Any) -> float:
    """When one user's bit becomes 1 and another's becomes 0, given the memberships of the two."""
    total = np.float32(0)
    for at in range(len(if_up)):
        both = rising[at] * falling[at]
        total += (rising[at] - both) * if_up[at] + (falling[at] - both) * if_down[at]
    return float(total)


@compiled
def _run_chain(
    memberships: Any,
    log_likelihoods: Any,
    positions: Any,
    lowest: Any,
    highest: Any,
    priors: Any,
    log_ways: Any,
    bits: Any,
    first_weight: float,
    random: Any,
) -> tuple[Any, int, float]:
    """Run one chain from `bits`. Moves take turns to flip one bit, and to swap a 1 with a 0.

    `positions` are where the articles' current counts lie in `log_likelihoods`, and `lowest` and
    `highest` where their limits lie. After the burn-in, each round that ends with all counts within
    their limits gives a sample. Returns the sum of the samples' bits, their number, and the sum of
    their log-posteriors.
    """
    users, articles = memberships.shape
    # The users whose bit is 1 are order[:ones], so that a 1 or a 0 can be drawn at once.
    order, ones = np.argsort(~bits, kind="mergesort"), int(bits.sum())
    nobody = np.zeros(articles, np.float32)
    # How each article's log-likelihood would change if its count went up or down by 1.
    if_up = (log_likelihoods[positions + 1] - log_likelihoods[positions]).astype(np.float32)
    if_down = (log_likelihoods[positions - 1] - log_likelihoods[positions]).astype(np.float32)
    bit_sums, samples, log_posterior_sum = np.zeros(users), 0, 0.0
    rounds = max(CHAIN_ROUNDS, LEAST_MOVES // users)
    for round_number in range(rounds):
        weight = first_weight ** max(0.0, 1 - round_number / (ANNEALING_SHARE * rounds))
        for move in range(users):
            # Propose the places in `order` of a bit that rises and one that falls; -1 means none.
            rise = fall = -1
            prior_change = 0.0
            if move % 2:
                if ones == 0 or ones == users:
                    continue
                fall = int(random.random() * ones)
                rise = ones + int(random.random() * (users - ones))
                prior_change = priors[order[rise]] - priors[order[fall]]
            else:
                place = int(random.random() * users)
                if place < ones:
                    fall = place
                    prior_change = log_ways[ones] - log_ways[ones - 1] - priors[order[place]]
                else:
                    rise = place
                    prior_change = log_ways[ones] - log_ways[ones + 1] + priors[order[place]]
            rising = memberships[order[rise]] if rise >= 0 else nobody
            falling = memberships[order[fall]] if fall >= 0 else nobody
            change = weight * _log_likelihood_change(rising, falling, if_up, if_down) + prior_change
            if change < -20 or (change < 0 and log(random.random()) > change):
                continue

            # The move is accepted.
            for article in range(articles):
                positions[article] += int(rising[article] - falling[article])
                here = positions[article]
                if_up[article] = log_likelihoods[here + 1] - log_likelihoods[here]
                if_down[article] = log_likelihoods[here - 1] - log_likelihoods[here]
            if fall < 0:  # a flip swaps its user to the border between the ones and the zeros
                fall, ones = ones, ones + 1
            elif rise < 0:
                ones -= 1
                rise = ones
            order[rise], order[fall] = order[fall], order[rise]
        is_past_burn_in = round_number >= BURN_IN_SHARE * rounds
        if is_past_burn_in and ((lowest <= positions) & (positions <= highest)).all():
            bit_sums[order[:ones]] += 1
            samples += 1
            log_likelihood = log_likelihoods[positions].sum()
            log_posterior_sum += log_likelihood + priors[order[:ones]].sum() - log_ways[ones]
    return bit_sums, samples, log_posterior_sum
