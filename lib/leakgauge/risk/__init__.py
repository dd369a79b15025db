"""The risk of any attack that ends in scores for people whose truth is known.

`counting` sums the scores up, in parts that can be added. `candidates` turns those sums into
figures, each in one of three views, and `judging` chooses the headline among them.
`bits` does the first two for a secret with two values.
"""

from collections.abc import Collection

VIEWS = ("average", "value", "surest")
LEAST_PEOPLE = 5  # in a group that gets a figure: a smaller one could point at a person


def chosen_views(risk: Collection[str]) -> tuple[str, ...]:
    return tuple(view for view in VIEWS if {view, "all"} & set(risk))


def view_rules(risk: Collection[str], protect: Collection[str]) -> dict[str, bool]:
    """What --risk and --protect must meet, by the message for when they do not."""
    return {
        f"--risk takes {', '.join(VIEWS)} or all, not '{','.join(risk)}'": bool(risk)
        and set(risk) <= {*VIEWS, "all"},
        "--protect needs the view value in --risk": not protect or "value" in chosen_views(risk),
    }
