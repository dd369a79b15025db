"""AttriInfer on one machine, as its user might write it: DuckDB, LIBLINEAR and SciPy.

It is the peer of `benchmark scaling`, and shares no code with the jobs. It has their default
settings, holds everything in memory, checks nothing, scores nothing and cannot resume.

    python attriinfer_script.py TABLES HIDDEN_USERS.parquet VALUES OUT
"""

from __future__ import annotations

import json
import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import psutil
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import eigsh
from sklearn.linear_model import LogisticRegression

Floats = NDArray[np.float32]

GUESSES = 3
TOLERANCE = 1e-3
MAX_STEPS = 50


class Clock:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.products: list[float] = []

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[name] = time.perf_counter() - started


def number_ids(db: Any, tables: Path) -> tuple[int, int]:
    """Make the tables `users` and `items`, and count them."""
    for name in ("edges", "behaviors", "attributes"):
        db.read_parquet([str(file) for file in (tables / name).glob("*.parquet")]).create_view(name)
    db.execute("""
        create table users as select name, (row_number() over () - 1)::int as id
        from (select src as name from edges union select dst from edges
              union select "user" from behaviors union select "user" from attributes);
        create table items as select name, (row_number() over () - 1)::int as id
        from (select distinct item as name from behaviors)
    """)
    users, items = db.sql("select (select count(*) from users), count(*) from items").fetchall()[0]
    return users, items


def build_matrices(db: Any, users: int, items: int) -> tuple[Any, Any]:
    """The matrices of friends and of ratings. Of a repeated rating, the largest stays."""
    edges = db.sql("""
        select a.id as src, b.id as dst
        from edges join users a on src = a.name join users b on dst = b.name where a.id <> b.id
    """).fetchnumpy()
    one_way = sparse.csr_array(
        (np.ones(len(edges["src"]), np.float32), (edges["src"], edges["dst"])), (users, users)
    )
    friends = one_way + one_way.T
    friends.data[:] = 1
    rated = db.sql("""
        select users.id as who, items.id as what, max(value)::float as value
        from behaviors join users on "user" = users.name join items on item = items.name
        group by all
    """).fetchnumpy()
    return friends, sparse.csr_array(
        (rated["value"], (rated["who"], rated["what"])), (users, items)
    )


def read_labels(db: Any, hidden: Path, top_values: int) -> tuple[list[str], Any, Any]:
    """The commonest values, the training users, and which values each of them has."""
    db.read_parquet(str(hidden)).create_view("hidden")
    db.execute("""
        create table known as select id, value from attributes join users on "user" = name
        where "user" not in (select "user" from hidden);
    """)
    db.execute(
        """
        create table top as
        select value, row_number() over (order by count(*) desc, value) - 1 as place
        from known group by value order by place limit ?
        """,
        [top_values],
    )
    values = [value for (value,) in db.sql("select value from top order by place").fetchall()]
    labels = db.sql("select id, place from known join top using (value)").fetchnumpy()
    training, rows = np.unique(labels["id"], return_inverse=True)
    has_value = np.zeros((len(training), len(values)), bool)
    has_value[rows, labels["place"]] = True
    return values, training, has_value


def fit(ratings: Any, has_value: Any) -> tuple[Floats, Floats]:
    """The priors' weights (items by values) and intercepts.

    Only the rated items can get a weight.
    """
    is_active, rated = np.diff(ratings.indptr) > 0, np.unique(ratings.indices)
    examples = ratings[is_active][:, rated].astype(float)

    def fit_one(labels: Any) -> Any:
        return LogisticRegression(solver="liblinear").fit(examples, labels)

    with ThreadPoolExecutor(psutil.cpu_count()) as pool:
        models = list(pool.map(fit_one, has_value[is_active].T))
    weights = np.zeros((ratings.shape[1], len(models)), np.float32)
    weights[rated] = np.vstack([model.coef_ for model in models]).T
    return weights, np.hstack([model.intercept_ for model in models]).astype(np.float32)


def score(ratings: Any, weights: Floats, intercepts: Floats) -> Floats:
    """Each user's prior probability of each value, less 0.5. A user without ratings gets 0."""
    prior: Floats = ratings @ weights
    np.add(prior, intercepts, out=prior, where=np.diff(ratings.indptr)[:, None] > 0)
    prior *= 0.5
    np.tanh(prior, out=prior)
    prior *= 0.5
    return prior


def propagate(friends: Any, prior: Floats, radius: float, clock: Clock) -> Floats:
    """Repeat Equation 8 of the AttriInfer paper until the state settles."""
    state, scratch, ones = prior, np.empty_like(prior), np.ones(len(prior), np.float32)
    for _ in range(MAX_STEPS):
        started, before = time.perf_counter(), state
        state = friends @ before
        clock.products.append(time.perf_counter() - started)
        state *= np.float32(0.5 / radius)
        state += prior
        change = ones @ np.abs(np.subtract(state, before, out=scratch), out=scratch)
        if (change / (ones @ np.abs(state, out=scratch))).max() < TOLERANCE:
            break
    return state


def write_guesses(db: Any, state: Floats, values: list[str], training: Any, out: Path) -> None:
    """Write the best guesses for everyone but the training users. It overwrites the state."""
    everyone, tables = np.arange(len(state), dtype=np.int32), []
    is_predicted = ~np.isin(everyone, training)
    for rank in range(1, min(GUESSES, len(values)) + 1):
        best = state.argmax(axis=1)
        guesses = {"id": everyone, "place": best, "score": state[everyone, best]}
        tables.append(pa.table(guesses | {"rank": pa.repeat(rank, len(best))}).filter(is_predicted))
        state[everyone, best] = -np.inf
    db.register("guesses", pa.concat_tables(tables))
    db.sql("""
        select name as "user", value, score, rank
        from guesses join users using (id) join top using (place)
    """).write_parquet(str(out / "predictions.parquet"))


def run(tables: Path, hidden: Path, top_values: int, out: Path) -> dict[str, Any]:
    """Write `predictions.parquet`, and return what was measured."""
    clock, db = Clock(), duckdb.connect(config={"temp_directory": str(out / "spill")})
    with clock.stage("read and number"):
        users, items = number_ids(db, tables)
    with clock.stage("merge rows"):
        friends, ratings = build_matrices(db, users, items)
    with clock.stage("spectral radius"):
        start = np.ones(users, np.float32)
        radius = float(eigsh(friends, 1, which="LA", v0=start, ncv=10, tol=TOLERANCE)[0][0])
    with clock.stage("fit priors"):
        values, training, has_value = read_labels(db, hidden, top_values)
        weights, intercepts = fit(ratings[training], has_value)
    with clock.stage("score priors"):
        prior = score(ratings, weights, intercepts)
        prior[training] = np.where(has_value, 0.4, -0.4)
    with clock.stage("propagate"):
        state = propagate(friends, prior, radius, clock)
    with clock.stage("rank and save"):
        write_guesses(db, state, values, training, out)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # bytes on macOS, and kB on Linux
    return {
        "seconds": clock.seconds,
        "product_seconds": clock.products,
        "graph": {"users": users, "edges": friends.nnz // 2, "behaviors": ratings.nnz},
        "spectral_radius": radius,
        "peak_memory_mb": peak >> (20 if sys.platform == "darwin" else 10),
    }


if __name__ == "__main__":
    tables, hidden, values, out = sys.argv[1:]
    print(json.dumps(run(Path(tables), Path(hidden), int(values), Path(out))))
