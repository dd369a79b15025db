"""The meaning of each attack's and defense's name, for a reader who has not seen the sources."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

GRAPH_ATTACKS = {
    "random": "guesses the commonest value, and is the baseline",
    "behavior": "learns from likes and ratings alone",
    "social": "spreads the known values along friendships",
    "ensemble": "takes the surer of a guess from likes and a guess from friendships",
    "vial": "collects votes on a random walk over friendships and likes",
    "basic": "starts from likes, and passes beliefs between friends one by one",
    "attriinfer": "makes a first guess from likes, and spreads it along friendships",
    "stacked": "weighs friendships, likes and other attributes with a learned model",
}

COUNT_ATTACKS = {
    "bounds": "deduces only what the counts prove",
    "least-squares": "finds the numbers that fit the counts best",
    "box": "finds the numbers between 0 and 1 that fit the counts best",
    "pattern": "learns one rate for each kind of person",
    "audience": "gives each user the rate of the audiences that they are in",
    "bayes-alike": "works out each person's probability, taking all people to be alike",
    "bayes": "works out each person's probability, allowing for groups that differ",
}

MEMBERSHIP_ATTACKS = {
    "inner-product": (
        "accuses people whose traits are commoner in the counts than in the population"
    ),
    "likelihood-ratio": "accuses the people whose membership would explain the counts best",
    "even-odds": "accuses everyone whom the counts make likelier to be a member",
    "even-odds-alike": "accuses everyone whom the counts make likelier, taking all to be alike",
    "pattern": "accuses every kind of person that is commoner among the members",
    "pattern-top": "accuses as many people of the likeliest kinds as there are members",
}

COUNT_DEFENSES = {
    "none": "publishes the exact counts",
    "round": "rounds each count to a multiple of {level}",
    "noise": "adds random noise with a standard deviation of {level}",
    "subsample": "takes each count from a fresh sample of {level} people",
    "subsample-fixed": "takes all counts from one sample of {level} people",
    "suppress": "hides the counts that are above 0 but under {level}",
    "laplace": "adds noise for differential privacy with ε = {level}",
    "gaussian": "adds bell-curve noise for differential privacy with ε = {level}",
}

GRAPH_DEFENSES = {
    "none": "publishes the data as it is",
    "hide-edges": "hides {level} of the friendships, at random",
    "hide-revealing-edges": "hides the most revealing {level} of the friendships",
    "hide-behaviors": "hides {level} of the likes and ratings, at random",
    "hide-revealing-behaviors": "hides the most revealing {level} of the likes and ratings",
    "hide-disclosures": "hides the attribute for {level} of the users who disclosed it, at random",
    "hide-revealing-disclosures": "hides the attribute for the most active {level} of the users "
    "who disclosed it",
    "hide-both": "hides {level} of the friendships, likes and ratings, at random",
    "hide-revealing-both": "hides the most revealing {level} of the friendships, likes and ratings",
    "decoys": "adds made-up likes, {level} as many as the real ones",
}

BEHAVIORS = "A behavior is a like, a rating or a count of something that a user did."
COUNT_ERROR = "The error is how far a published count typically lies from the true one (its RMSE)."
EPSILON = (
    "A smaller ε means more noise and a stronger guarantee. The ceiling is the most risk that the "
    "guarantee leaves to an attack on one person; a pattern about many can give more."
)


def explain_attacks(names: Iterable[str], meanings: Mapping[str, str]) -> str:
    """A sentence for each name. An attack that is not listed has a name that describes it."""
    known = [name for name in dict.fromkeys(names) if name in meanings]
    return " ".join(f"“{name}” {meanings[name]}." for name in known)


def explain_defenses(kinds: Iterable[str], meanings: Mapping[str, str], level: str = "N") -> str:
    return " ".join(
        f"“{kind if kind == 'none' else f'{kind}:N'}” {meanings[kind].format(level=level)}."
        for kind in dict.fromkeys(kinds)
    )
