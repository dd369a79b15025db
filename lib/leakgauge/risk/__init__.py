"""The risk of any attack that ends in scores for people whose truth is known.

`counting` sums the scores up, in parts that can be added. `candidates` turns those sums into
figures, each in one of three views, and `judging` chooses the headline among them.
"""

VIEWS = ("average", "value", "surest")
LEAST_PEOPLE = 5  # in a group that gets a figure: a smaller one could point at a person
