"""Peers of `defend` for likes that fit in memory: the remedy BlurMe, and another recommender."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression

ADDED_SHARE = 0.1  # of a user's likes, which BlurMe adds
EASE_ITEMS, EASE_PENALTY = 2_000, 300.0
RECOMMENDATIONS = 10


def _matrix(likes: pd.DataFrame, users: pd.Index, items: pd.Index) -> Any:
    rows, columns = users.get_indexer(likes["user"]), items.get_indexer(likes["item"])
    is_known = (rows >= 0) & (columns >= 0)
    cells = np.ones(is_known.sum()), (rows[is_known], columns[is_known])
    return (sparse.csr_array(cells, (len(users), len(items))) > 0).astype(np.float32)


def blur_me(likes: pd.DataFrame, labels: pd.Series) -> pd.DataFrame:
    """Give each labelled user the items that speak most against their own value.

    This is the greedy form of Weinsberg and others (RecSys 2012), without ratings.
    """
    items = pd.Index(likes["item"].unique())
    liked, added = _matrix(likes, labels.index, items), []
    liked.indices, liked.indptr = liked.indices.astype(np.int32), liked.indptr.astype(np.int32)
    for value in labels.unique():
        model = LogisticRegression(solver="liblinear").fit(liked, labels == value)
        against = np.argsort(model.coef_[0])
        for row in np.flatnonzero(labels == value):
            own = liked.indices[liked.indptr[row] : liked.indptr[row + 1]]
            wanted = int(np.ceil(ADDED_SHARE * len(own)))
            new = np.setdiff1d(against[: wanted + len(own)], own, assume_unique=True)[:wanted]
            added += [(labels.index[row], items[item]) for item in new]
    return pd.concat([likes[["user", "item"]], pd.DataFrame(added, columns=["user", "item"])])


def ease_recall(learned: pd.DataFrame, known: pd.DataFrame, held_out: pd.DataFrame) -> float:
    """The recall of EASE (Steck, WWW 2019), which is asked with the users' `known` real likes."""
    items, tested = (
        known["item"].value_counts().index[:EASE_ITEMS],
        pd.Index(held_out["user"].unique()),
    )
    liked = _matrix(learned, pd.Index(learned["user"].unique()), items)
    inverse = np.linalg.inv((liked.T @ liked).toarray() + EASE_PENALTY * np.eye(len(items)))
    asked = _matrix(known, tested, items).toarray()
    scores = np.where(asked, -np.inf, asked @ (-inverse / np.diag(inverse)))
    best = np.argsort(-scores, axis=1)[:, :RECOMMENDATIONS]
    hits = np.take_along_axis(_matrix(held_out, tested, items).toarray(), best, axis=1)
    return float(hits.sum() / len(held_out))
