"""Who is in which count: articles and their users, or queries and their rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from leakgauge.counts.mechanisms import Integers, Reals

# The largest design whose matrix is held as a dense array.
MAX_DENSE_USERS = 4_000
MAX_DENSE_CELLS = 32_000_000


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
        values, vectors = np.linalg.eigh(self.array.T @ self.array)
        kept = values > 1e-10 * max(values[-1], 1)
        return values[kept], np.ascontiguousarray(vectors[:, kept])

    @cached_property
    def is_small_and_dense(self) -> bool:
        """Whether it is small, and two articles share more than one user on average.

        Belief propagation assumes that they share at most one. On such a design it would count the
        same evidence many times over.
        """
        if self.users > MAX_DENSE_USERS or self.users * self.articles > MAX_DENSE_CELLS:
            return False
        degrees = self.transposed.sizes
        return bool(degrees @ (degrees - 1) > self.articles * (self.articles - 1))

    @cached_property
    def twin_groups(self) -> NDArray[np.intp]:
        """Each user's group number. Twins, who are in exactly the same counts, share a group."""
        columns = np.packbits(self.array.T > 0, axis=1)
        return np.unique(columns, axis=0, return_inverse=True)[1].reshape(-1)

    def solve(self, counts: Reals) -> Reals:
        """The least-squares solution x of A x = counts. If there are many, the shortest."""
        values, vectors = self.spectrum
        return np.asarray(vectors @ (counts @ self.array @ vectors / values))

    def counts(self, bits: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Each article's true count, for these bits of the users."""
        return np.asarray(self.matrix @ bits.astype(float)).astype(np.int64)
