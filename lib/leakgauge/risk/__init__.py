"""The risk of any attack that ends in scores for people whose truth is known.

An attack is judged in three views, which docs/risk.md explains: `average` (is its best guess right
more often?), `value` (does it tell one value's holders from the rest?) and `surest` (how good are
the guesses that it is surest of?). The work has three steps:

1. `counting` counts right and wrong guesses, in arrays that can be added up over parts of the
   data. Scores that are no probabilities go through `calibration` first.
2. `candidates` turns the counts into one possible risk for each attack, view and group of people.
3. `judging` chooses the candidate that is reported, which is called the headline.

Graphs take those steps directly. `recover` and `reconstruct` repeat their attacks in trials, and
take them through `bits` for a secret with two values, or `values` for one with more.
"""

from collections.abc import Collection

VIEWS = ("average", "value", "surest")
LEAST_PEOPLE = 5  # a smaller group gets no figure, since that could point at a person


def chosen_views(risk: Collection[str]) -> tuple[str, ...]:
    """The views that the option --risk names, in their usual order."""
    return tuple(view for view in VIEWS if view in risk or "all" in risk)


def view_rules(risk: Collection[str], protect: Collection[str]) -> dict[str, bool]:
    """The conditions on --risk and --protect, each under its error message, for `require`."""
    return {
        f"--risk takes {', '.join(VIEWS)} or all, not '{','.join(risk)}'": bool(risk)
        and set(risk) <= {*VIEWS, "all"},
        "--protect needs the view value in --risk": not protect or "value" in chosen_views(risk),
    }
