"""A small generated network, and AttriInfer on it by dense algebra, apart from leakgauge's code."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from leakgauge.graph.chunks import Entries

CITIES = ["Oslo", "São Paulo", "<script>$x^$"]


@dataclass(frozen=True)
class Town:
    edges: pd.DataFrame
    behaviors: pd.DataFrame
    attributes: pd.DataFrame
    targets: pd.DataFrame

    def frames(self, spark):
        return [spark.createDataFrame(t) for t in (self.edges, self.behaviors, self.attributes)]

    def shuffled(self, seed):
        return replace(
            self, **{k: t.sample(frac=1, random_state=seed) for k, t in vars(self).items()}
        )

    def save(self, folder):
        """Write the tables as CSV, and return the options that name them."""
        folder.mkdir(parents=True, exist_ok=True)
        options = []
        for name, table in vars(self).items():
            table.to_csv(folder / f"{name}.csv", index=False)
            options += [f"--{name}", str(folder / f"{name}.csv")]
        return options

    @property
    def users(self):
        return sorted(
            {*self.edges.src, *self.edges.dst, *self.behaviors.user, *self.attributes.user}
        )

    def adjacency(self):
        place = {user: index for index, user in enumerate(self.users)}
        matrix = np.zeros((len(place), len(place)))
        matrix[self.edges.src.map(place), self.edges.dst.map(place)] = 1
        matrix = np.maximum(matrix, matrix.T)
        np.fill_diagonal(matrix, 0)
        return matrix

    def labels(self):
        """Training users by cities, the commonest first."""
        rows = self.attributes[self.attributes.attribute == "city"]
        rows = rows[~rows.user.isin(self.targets.user)]
        held = pd.crosstab(rows.user, rows.value) > 0
        return held[sorted(held, key=lambda city: (-held[city].sum(), city))]

    def priors(self, use_behaviors):
        """Residual priors of all users, from LIBLINEAR with a nearly unpenalised intercept."""
        labels = self.labels()
        priors = pd.DataFrame(0.0, self.users, labels.columns)
        if use_behaviors:
            ratings = self.behaviors.pivot_table("value", "user", "item", "max", fill_value=0)
            known = labels.index.intersection(ratings.index)
            for city in labels:
                model = LogisticRegression(
                    solver="liblinear", intercept_scaling=100, tol=1e-10, max_iter=10_000
                )
                model.fit(ratings.loc[known], labels.loc[known, city])
                priors.loc[ratings.index, city] = model.predict_proba(ratings)[:, 1] - 0.5
        priors.loc[labels.index] = np.where(labels, 0.4, -0.4)
        return priors

    def posteriors(self, use_behaviors, homophily):
        priors, matrix = self.priors(use_behaviors), self.adjacency()
        solved = np.linalg.solve(np.eye(len(matrix)) - 2 * homophily * matrix, priors)
        return pd.DataFrame(solved, priors.index, priors.columns)

    def walks(self):
        """VIAL's votes, from a walk of its own for each user."""

        def means(links):
            return links / np.maximum(links.sum(axis=1, keepdims=True), 1)

        liked = pd.crosstab(self.behaviors.user, self.behaviors["item"]) > 0
        held = self.labels().reindex(self.users, fill_value=False)
        shared = [
            table.to_numpy(float) for table in (liked.reindex(self.users, fill_value=False), held)
        ]
        moves = [means(self.adjacency()), *(means(links) @ means(links.T) for links in shared)]
        step, mass = means(sum(moves)), np.eye(len(self.users))
        for _ in range(int(np.log(len(self.users)))):
            mass = 0.1 * np.eye(len(self.users)) + 0.9 * mass @ step
        return pd.DataFrame(mass @ means(shared[1]), self.users, held.columns)


def sparse_matrix(engine, chunking, rows, columns):
    """A matrix with ones in these cells, as an engine holds it."""

    def entries(chunk):
        inside = rows // chunking.chunk_rows == chunk
        return Entries.of(chunking.span(chunk), rows[inside], columns[inside])

    return engine.map(entries, chunking.chunks)


@cache
def town(users=240):
    random = np.random.default_rng(7)
    names = np.array([f"u{number}@example.org" for number in random.permutation(users)])
    home = random.choice(3, users, p=[0.5, 0.3, 0.2])
    chance = np.where(home[:, None] == home, 0.03, 0.005)
    chance[-6:], chance[:, -6:] = 0, 0  # users without friends
    src, dst = np.nonzero(random.random(chance.shape) < chance)
    liking = np.where(home[:, None] == np.arange(45) % 3, 0.2, 0.05)
    liking[:20] = 0  # users without behaviors
    liker, item = np.nonzero(random.random(liking.shape) < liking)
    rows = [(names[user], "city", CITIES[home[user]]) for user in range(10, users)]
    rows += [(names[user], "city", CITIES[home[user] - 1]) for user in range(10, users, 9)]
    rows += [(names[user], "pet", ["cat", "dog"][user % 2]) for user in range(users)]
    return Town(
        pd.DataFrame({"src": names[src], "dst": names[dst]}),
        pd.DataFrame(
            {
                "user": names[liker],
                "item": item.astype(str),
                "value": random.integers(1, 6, len(item)),
            }
        ),
        pd.DataFrame(rows, columns=["user", "attribute", "value"]),
        pd.DataFrame({"user": names[::3]}),
    )
