"""The risk of any attack that ends in scores for people whose truth is known.

An attack is judged in three views, which docs/risk.md explains: `average` (is its best guess right
more often?), `value` (does it tell one value's holders from the rest?) and `surest` (how good are
the guesses that it is surest of?).

- `tally` counts right and wrong guesses, over parts of the data or over trials.
- `assessment` turns the tallies of all attacks into one risk with its interval.
"""

VIEWS = ("average", "value", "surest")
BASELINES = ("common", "pattern")  # what an attacker is taken to know without the release
LEAST_PEOPLE = 5  # a smaller group gets no figure, since that could point at a person
