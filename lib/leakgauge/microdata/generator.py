"""Small generated tables of people, for the demo."""

import numpy as np
import pandas as pd


def generate_people(count: int, seed: int) -> pd.DataFrame:
    """Postcodes and jobs of uneven size, and a secret that about a quarter have."""
    random = np.random.default_rng(seed)
    age = np.rint(18 + 72 * random.beta(1.5, 2.2, count)).astype(int)
    return pd.DataFrame(
        {
            "postcode": [f"P{number}" for number in random.geometric(0.08, count)],
            "age": age,
            "sex": random.choice(["female", "male"], count),
            "job": [f"job {number}" for number in random.geometric(0.1, count)],
            "smoker": np.where(random.random(count) < 0.4 - age / 300, "yes", "no"),
        }
    )


def generate_readers(count: int, seed: int) -> pd.DataFrame:
    """A truth table in which a tenth of the users are interested."""
    is_interested = np.random.default_rng(seed).permutation(count) < count // 10
    return pd.DataFrame({"user": np.arange(count), "value": is_interested.astype(int)})
