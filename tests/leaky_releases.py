"""Generated counts and tables that leak, though the average accuracy shows little of it."""

import numpy as np
import pandas as pd


def log_of(articles, users, bits):
    """The input tables of recover, from each push's article and user, and each user's bit."""
    pushes = pd.DataFrame({"article": articles, "user": users})
    return {"pushes": pushes, "truth": pd.DataFrame({"user": range(len(bits)), "value": bits * 1})}


def audiences(random, count=100, size=200, interested=0.2, rates=(0.95, 0.01)):
    """Each user is in one audience. The `interested` share of those has the first rate."""
    article = np.arange(count).repeat(size)
    bits = random.random(len(article)) < np.where(article < interested * count, *rates)
    return log_of(article, np.arange(len(bits)), bits)


def clusters(random, users=6_000, degree=4, size=100):
    """Each user is in several audiences, all from their own cluster; one article goes to all."""
    cluster = np.arange(users) * 10 // users
    bits = random.random(users) < np.where(cluster < 2, 0.9, 0.02)
    each = users // 10 // size
    articles = [
        (turn * 10 + cluster) * each + random.integers(each, size=users) for turn in range(degree)
    ]
    return log_of(
        np.concatenate([*articles, [-1] * users]), np.tile(range(users), degree + 1), bits
    )


def users_alone(random, users=20_000, alone=3_000):
    """Some users are the whole audience of an article, and the rest are in audiences of 500."""
    article = np.where(np.arange(users) < alone, np.arange(users), alone + np.arange(users) // 500)
    return log_of(article, np.arange(users), random.random(users) < 0.5)


def rare_ones(random):
    """With so few ones in such small audiences, most counts are 0, which clears all their users."""
    return audiences(random, count=2_000, size=10, rates=(0.03, 0.03))


def residents(random, rows=400):
    """A table of public columns, in which everyone has a different income."""
    return pd.DataFrame(
        {
            "postcode": [f"P{code}" for code in random.permutation(rows) % 8],
            "age": random.integers(18, 90, rows),
            "sex": random.choice(["f", "m"], rows),
            "income": 500 * random.permutation(rows) + 20_000,
        }
    )


PATTERNS = {
    "postcodes": lambda people: people.postcode.isin(["P2", "P5"]),
    "ages": lambda people: people.age.between(40, 58),
    "two columns": lambda people: (people.sex == "f") == (people.age > 54),
    "none": lambda people: np.random.default_rng(1).random(len(people)) < 0.25,
}


def with_secret(random, pattern, rows=400):
    """Residents whose secret is nearly always 1 if they fit the pattern, and otherwise seldom."""
    people = residents(random, rows)
    chances = np.where(PATTERNS[pattern](people), 0.95, 0.02)
    return people.assign(secret=(random.random(rows) < chances) * 1)


def clinics(random, people=10_000):
    """A population that is spread evenly over 20 clinics."""
    columns = {"age": random.integers(18, 90, people), "street": random.integers(400, size=people)}
    return pd.DataFrame({"clinic": [f"C{at % 20}" for at in range(people)], **columns})
