"""Metropolis sampling of the bits, which refines `bayes` on very small designs.

The posterior uses the defense's own likelihood, and a prior under which every number of ones is
equally likely.
"""

from __future__ import annotations

from math import log
from typing import Any

import numpy as np

from leakgauge.compiling import compiled, vectorised
from leakgauge.counts.designs.design import Design
from leakgauge.counts.mechanisms import CountEvidence, Reals

ROUNDS = 1_000  # each of as many moves as there are users
LEAST_MOVES = 100_000
MAX_CELLS = 500_000  # users times articles; past it, expectation propagation alone is accurate
# A chain may pass through bits that give impossible counts. It pays this much log-likelihood for
# each unit by which a count lies outside its limits.
IMPOSSIBLE_COUNT_PENALTY = 2.0
ANNEALING_START = 0.15  # the weight of the likelihood when annealing starts, which then rises to 1
ANNEALING_SHARE, BURN_IN_SHARE = 0.3, 0.4  # of the rounds
STUCK_CHAIN_GAP = 8.0  # a chain is dropped if its mean log-posterior is this far below the other's


def sample_bits(
    design: Design,
    evidence: CountEvidence,
    guess: Reals,
    random: np.random.Generator,
    priors: Reals | None = None,
) -> Reals | None:
    """Each user's probability of a 1, or None if no chain found bits that fit the counts.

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
    rounds = max(ROUNDS, LEAST_MOVES // users)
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
