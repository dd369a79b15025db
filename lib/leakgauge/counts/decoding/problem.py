"""What every decoder is given, a `Release` on a `Design`, and how its run ends."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit, logit

from leakgauge.arrays import Flags, Integers, Reals
from leakgauge.counts.defenses import Defense, base_rate
from leakgauge.counts.mechanisms import CountEvidence
from leakgauge.engines.hashing import hash_of

# The largest design whose matrix is held as a dense array. A group of twins counts as one user.
MAX_DENSE_USERS = 4_000
MAX_DENSE_CELLS = 32_000_000
RANK_TOLERANCE = 1e-10  # an eigenvalue below this share of the largest is taken for zero
NEARLY_SOLVED = 0.02  # expected errors, as a share of the users who have the rarer bit


@dataclass(frozen=True, eq=False)
class Design:
    """Article a went to the users `members[starts[a]:starts[a + 1]]`, with no user twice.

    As a matrix A, it has a row for each article and a column for each user.
    """

    starts: NDArray[np.int64]
    members: NDArray[np.int32]
    users: int

    @classmethod
    def of(cls, matrix: Any) -> Design:
        """From a matrix of articles by users, dense or sparse."""
        rows = sparse.csr_array(matrix)
        rows.sort_indices()
        return cls(rows.indptr.astype(np.int64), rows.indices.astype(np.int32), rows.shape[1])

    @classmethod
    def of_pushes(cls, articles: Integers, users: Integers, shape: tuple[int, int]) -> Design:
        """From each push's article and user. `shape` has the numbers of articles and of users."""
        return cls.of(sparse.coo_array((np.ones(len(users), bool), (articles, users)), shape))

    @property
    def articles(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """The size of each article's audience."""
        return np.diff(self.starts)

    @cached_property
    def matrix(self) -> Any:
        """A, as a sparse matrix."""
        parts = np.ones(len(self.members)), self.members, self.starts
        return sparse.csr_array(parts, (self.articles, self.users))

    @cached_property
    def transposed(self) -> Design:
        """The design with the roles swapped, which lists each user's articles."""
        parts = np.ones(len(self.members), bool), self.members, self.starts
        return Design.of(sparse.csc_array(parts, (self.users, self.articles)))

    @cached_property
    def array(self) -> Reals:
        """A, as a dense array."""
        return np.asarray(self.matrix.toarray())

    @cached_property
    def spectrum(self) -> tuple[Reals, Reals]:
        """The eigenvalues of AᵀA that are not zero, and their eigenvectors as columns."""
        values, vectors = self.twins.spectrum
        return values, (vectors / np.sqrt(self.twins.sizes)[:, None])[self.twins.of_user]

    @cached_property
    def is_small_and_dense(self) -> bool:
        degrees = np.bincount(self.members)
        return is_dense(self.articles, int(degrees @ (degrees - 1))) and self.twins.is_small

    @cached_property
    def twins(self) -> Twins:
        return Twins.of(self, np.ones(self.users, np.int64))

    def user_sums(self, per_article: Reals) -> Reals:
        """Each user's sum over their articles."""
        return np.asarray(per_article @ self.matrix)

    def user_hashes(self, article_ids: Integers) -> NDArray[np.uint64]:
        """Each user's sum of their articles' hashes, which only twins share."""
        hashes = np.zeros(self.users, np.uint64)
        np.add.at(hashes, self.members, np.repeat(hash_of(article_ids), self.sizes))
        return hashes

    def solve(self, counts: Reals) -> Reals:
        """The least-squares solution x of A x = counts. If there are many, the shortest."""
        return self.twins.shares(counts)[self.twins.of_user]

    def counts(self, bits: Flags) -> NDArray[np.int64]:
        """Each article's true count, for these bits of the users."""
        return np.asarray(self.matrix @ bits.astype(float)).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Twins:
    """A design's groups of twins, who are users in exactly the same counts.

    No count tells twins apart, so linear algebra needs only one unknown for each group: its number
    of ones, over the root of its size. On that scale every unknown has the variance of one bit.
    """

    merged: Design  # whose users are the groups
    sizes: NDArray[np.int64]  # of the groups
    of_user: NDArray[np.intp]  # each user's group

    @classmethod
    def of(cls, design: Design, weights: Integers) -> Twins:
        """Each of the design's users stands for as many people as their weight says."""
        hashes = design.user_hashes(np.arange(design.articles))
        _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
        firsts, of_user = np.unique(firsts[groups], return_inverse=True)
        sizes = np.bincount(of_user, weights).astype(np.int64)
        return cls(Design.of(design.matrix[:, firsts]), sizes, of_user)

    @property
    def is_small(self) -> bool:
        return is_small(self.merged.users, self.merged.articles)

    @cached_property
    def array(self) -> Reals:
        """The dense matrix B that turns the unknowns into counts. BBᵀ equals the design's AAᵀ."""
        return np.asarray(self.merged.matrix.toarray() * np.sqrt(self.sizes))

    @cached_property
    def spectrum(self) -> tuple[Reals, Reals]:
        """As `Design.spectrum`, for B. It comes from the smaller of BᵀB and BBᵀ."""
        array, is_wide = self.array, self.merged.articles < self.merged.users
        values, vectors = np.linalg.eigh(array @ array.T if is_wide else array.T @ array)
        kept = values > RANK_TOLERANCE * values.max(initial=1)
        values, vectors = values[kept], np.ascontiguousarray(vectors[:, kept])
        return values, array.T @ vectors / np.sqrt(values) if is_wide else vectors

    def shares(self, counts: Reals) -> Reals:
        """Each group's share of ones, in the shortest solution by least squares."""
        values, vectors = self.spectrum
        return np.asarray(vectors @ (counts @ self.array @ vectors / values) / np.sqrt(self.sizes))


def is_small(groups: int, articles: int) -> bool:
    """Whether a design with so many groups of twins suits dense linear algebra."""
    return groups <= MAX_DENSE_USERS and groups * articles <= MAX_DENSE_CELLS


def is_dense(articles: int, overlaps: int) -> bool:
    """Whether two of a design's articles share more than one user on average.

    Belief propagation assumes that they share at most one. On such a design it would count the same
    evidence many times over. `overlaps` is the sum of degree * (degree - 1) over the users.
    """
    return overlaps > articles * (articles - 1)


@dataclass(frozen=True, eq=False)
class Release:
    """All that an attacker knows: who is in which count, the published numbers, and the defense."""

    design: Design
    published: Reals
    defense: Defense

    @cached_property
    def evidence(self) -> CountEvidence:
        return self.defense.read(self.published, self.design.sizes, self.design.users)

    @property
    def rate(self) -> float:
        """A first estimate of the rate: the sum of the counts over the number of pushes."""
        return base_rate(self.evidence.mean.sum(), len(self.design.members))


def simulate(
    design: Design, bits: Flags, defense: Defense, random: np.random.Generator
) -> tuple[Release, Flags]:
    """The release that these bits give under a defense, and which users were counted in it."""
    sample = defense.sample(design.users, random)
    published = defense.publish(design.counts(bits & sample), design.users, random)
    return Release(design, published, defense), sample


@dataclass(frozen=True)
class RunStatus:
    """How a decoder's run ended."""

    rate: float  # the share of users whose bit is 1, as the decoder estimates it
    iterations: int
    converged: bool
    contradictions: int = 0  # counts that cannot be right, given what the others prove
    audiences_differ: bool = False  # in their rates, and the decoder made use of that
    seconds: tuple[float, ...] = ()  # of each iteration, if the run was spread over blocks

    def is_nearly_solved(self, expected_errors: float, users: int) -> bool:
        """Whether the decoder expects so few errors that no better prior could help it."""
        few_errors = NEARLY_SOLVED * users_with_rarer_bit(users, self.rate)
        return self.converged and bool(expected_errors <= few_errors)


def users_with_rarer_bit(users: int, rate: float) -> float:
    return users * min(rate, 1 - rate)


def expected_errors(probabilities: Reals) -> float:
    """How many guesses will be wrong, if these probabilities of a 1 are calibrated."""
    return float(np.minimum(probabilities, 1 - probabilities).sum())


def next_rate(probabilities: Reals, priors: Reals | None, rate: float) -> float:
    """One step of expectation maximisation for the rate.

    Without `priors`, that is the mean probability. With them, each user's prior log-odds are those
    of the rate plus their entry in `priors`, and the rate moves so that the mean prior approaches
    the mean probability.
    """
    mean_posterior = base_rate(probabilities.sum(), len(probabilities))
    if priors is None:
        return mean_posterior
    mean_prior = base_rate(expit(logit(rate) + priors).sum(), len(probabilities))
    return float(expit(logit(rate) + logit(mean_posterior) - logit(mean_prior)))
