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


def explain_attacks(names: Iterable[str], meanings: Mapping[str, str]) -> str:
    """A sentence for each name. An attack that is not listed has a name that describes it."""
    known = [name for name in dict.fromkeys(names) if name in meanings]
    return " ".join(f"“{name}” {meanings[name]}." for name in known)


def explain_defenses(kinds: Iterable[str], meanings: Mapping[str, str], level: str = "N") -> str:
    return " ".join(
        f"“{kind if kind == 'none' else f'{kind}:N'}” {meanings[kind].format(level=level)}."
        for kind in dict.fromkeys(kinds)
    )
