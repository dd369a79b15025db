"""Every user's residual prior for every value (Section 4.2 of the paper)."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from pyspark.sql import functions as F

from leakgauge.attributes.logistic import Models
from leakgauge.attributes.split import Training
from leakgauge.graph import dense
from leakgauge.graph.dense import Dense, Floats
from leakgauge.graph.grid import Grid
from leakgauge.graph.product import Piece, Sums, multiply, no_sums
from leakgauge.graph.store import GraphStore
from leakgauge.graph.tiles import tile_matrix
from leakgauge.runs.workspace import Workspace

LABEL_RESIDUAL = 0.4  # a training user's prior is 0.9 for their own values and 0.1 for the rest


def label_prior(training: Training, grid: Grid, workspace: Workspace) -> Dense:
    """The prior that knows the training users' labels, and nothing of anyone else."""
    location = workspace / "label-prior"

    def save() -> None:
        rows = training.vectors(F.lit(LABEL_RESIDUAL), -LABEL_RESIDUAL)
        dense.from_rows(rows, grid, location)

    workspace.stage("label priors", save)
    return Dense(location, grid)


def logistic_residual(piece: Piece) -> tuple[Floats, Sums]:
    """q - 0.5 for q = 1 / (1 + exp(-h)), except for training users, whose labels stand."""
    residual = piece.product
    residual *= np.float32(0.5)
    np.tanh(residual, out=residual)
    residual *= np.float32(0.5)
    np.copyto(residual, piece.side, where=piece.side != 0)
    return no_sums(residual)


def behavior_prior(store: GraphStore, models: Models, labels: Dense, workspace: Workspace) -> Dense:
    """All users' and values' priors, in one product of behaviors and stacked coefficients."""
    location, scratch = workspace / "behavior-prior", workspace / "scoring"
    grid, features = labels.grid, len(models.coefficients)

    def save() -> None:
        rated = store.table("behaviors").join(models.features, "item", "inner")
        # The intercept is an item that all users with behaviors have. For the rest h = 0: q = 0.5.
        active = store.table("vertices").where("behaviors > 0")
        entries = rated.select("id", "feature", "value").union(
            active.select("id", F.lit(features - 1), F.lit(1.0).cast("float"))
        )
        count = store.shape.behaviors + store.counts["users_with_behaviors"]
        tiles = tile_matrix(entries.toDF("row", "column", "weight"), count, features, grid, scratch)
        coefficients = dense.from_array(
            models.coefficients, replace(grid, rows=features, blocks=1), scratch / "coefficients"
        )
        multiply(tiles, coefficients, logistic_residual, location, side=labels)
        scratch.delete()

    workspace.stage("score priors", save)
    return Dense(location, grid)
