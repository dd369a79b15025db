"""The risk of any attack that ends in scores for people whose truth is known.

An attack is judged in three views, which docs/risk.md explains: `average` (is its best guess right
more often?), `value` (does it tell one value's holders from the rest?) and `surest` (how good are
the guesses that it is surest of?).

- `tally` counts right and wrong guesses, over parts of the data or over trials.
- `assessment` turns the tallies of all attacks into one risk with its interval.
- `calibration` prepares scores that are no probabilities for a tally.
"""

from collections.abc import Collection

VIEWS = ("average", "value", "surest")
LEAST_PEOPLE = 5  # a smaller group gets no figure, since that could point at a person


def chosen_views(risk: Collection[str]) -> tuple[str, ...]:
    """The views that the option --risk names, in their usual order."""
    return tuple(view for view in VIEWS if view in risk or "all" in risk)
