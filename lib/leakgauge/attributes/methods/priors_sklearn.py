"""The priors' solver for one task: scikit-learn's Newton method."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np

from leakgauge.attributes.methods.priors import FittedPrior, PriorExamples, PriorProblem
from leakgauge.engines.engine import Engine, numbers

TOLERANCE = 1e-6  # of the mean loss's gradient


def fit_in_memory(
    engine: Engine, problem: PriorProblem, positions: Sequence[int]
) -> list[FittedPrior]:
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression

    def join(_: int, parts: list[PriorExamples]) -> PriorExamples:
        ids, ratings, has_value = zip(
            *((part.ids, part.ratings, part.has_value) for part in parts), strict=True
        )
        return PriorExamples(
            np.concatenate(ids), sparse.vstack(ratings, "csr"), np.vstack(has_value)
        )

    def fit(index: int, joined: list[PriorExamples]) -> FittedPrior:
        ratings, labels = joined[0].ratings, joined[0].has_value[:, positions[index]]
        model = LogisticRegression(
            C=problem.c, solver="newton-cg", tol=TOLERANCE, max_iter=problem.max_iterations
        ).fit(ratings, labels)
        return np.append(model.coef_, model.intercept_).astype(np.float32), int(model.n_iter_[0])

    joined = engine.map(join, numbers(1), problem.examples.whole())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the audit reports a fit that did not converge
        return engine.ask(fit, numbers(len(positions)), joined.whole())
