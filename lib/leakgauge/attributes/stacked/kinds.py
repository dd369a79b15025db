"""The kinds of evidence, by the names that a report gives them."""

FRIENDS = "friends"
BEHAVIORS = "behaviors"
ACTIVITY = "numbers of friends and behaviors"
DIRECTION = "who follows whom"
FRIENDS_ATTRIBUTES = "friends' other attributes"
RARE_ATTRIBUTES = "rarely disclosed attributes"


def own_attribute(name: str) -> str:
    """A user's own value of another attribute."""
    return f"own attribute {name!r}"
