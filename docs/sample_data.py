"""Write generated files on which the README and the walk-through can be followed.

    .venv/bin/python docs/sample_data.py

They go into a new folder named `sample`. Nobody in them is real.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

CITIES = np.array(["north", "east", "south", "west"])
CLUBS = 8


def network(random: np.random.Generator, users: int = 6_000) -> dict[str, pd.DataFrame]:
    """Friendships and films go by a user's club. A tenth of the likes give their city away."""
    city, club = (random.integers(kinds, size=users) for kinds in (len(CITIES), CLUBS))
    members, src = np.argsort(club), random.integers(users, size=5 * users)
    first, size = np.searchsorted(club[members], club[src]), np.bincount(club)[club[src]]
    friends = pd.DataFrame({"src": src, "dst": members[first + random.integers(size)]})
    liker = random.integers(users, size=10 * users)
    places = [f"{CITIES[home]} cafe {random.integers(5)}" for home in city[liker]]
    films = [f"film {40 * own + random.integers(60)}" for own in club[liker]]
    items = np.where(random.random(len(liker)) < 0.1, places, films)
    profiles = {
        "user": range(users),
        "city": np.where(random.random(users) < 0.7, CITIES[city], ""),
        "pet": random.choice(["cat", "dog", "fish"], users),
    }
    return {
        "friends": friends.query("src != dst"),
        "likes": pd.DataFrame({"user": liker, "item": items}).drop_duplicates(),
        "profiles": pd.DataFrame(profiles),
    }


def newsletter(random: np.random.Generator, users: int = 3_000) -> dict[str, pd.DataFrame]:
    """Each user is sent 8 of 900 articles, and one user in ten reads them."""
    pushes = [
        (article, user) for user in range(users) for article in random.choice(900, 8, replace=False)
    ]
    reads = (random.random(users) < 0.1).astype(int)
    return {
        "pushes": pd.DataFrame(pushes, columns=["article", "user"]),
        "readers": pd.DataFrame({"user": range(users), "value": reads}),
    }


def town(random: np.random.Generator, size: int = 5_000) -> dict[str, pd.DataFrame]:
    """A town, the 100 of its people who took part in a study, and the values of its columns."""
    people = pd.DataFrame(
        {
            "name": [f"person {number}" for number in range(size)],
            "region": [f"region {number}" for number in random.integers(20, size=size)],
            "sex": random.choice(["female", "male"], size),
            "age": random.integers(18, 90, size),
            "smoker": np.where(random.random(size) < 0.25, "yes", "no"),
        }
    )
    known = {
        "region": [f"region {number}" for number in range(20)],
        "sex": ["female", "male"],
        "age": range(18, 90),
        "smoker": ["yes", "no"],
    }
    values = [{"column": name, "value": value} for name in known for value in known[name]]
    return {"people": people, "study": people.head(100), "values": pd.DataFrame(values)}


if __name__ == "__main__":
    folder = Path("sample")
    if folder.exists():
        sys.exit(f"error: {folder} is there already, and was left as it is")
    folder.mkdir()
    random = np.random.default_rng(0)
    for name, table in (network(random) | newsletter(random) | town(random)).items():
        table.to_csv(folder / f"{name}.csv", index=False)
        print(folder / f"{name}.csv")
