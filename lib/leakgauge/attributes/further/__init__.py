"""Evidence in all that the files show beside friendships and likes: further columns, the text of
ids, items and attributes, repeats, ratings, direction, and the order of rows.

Most of it tells nothing, and would only slow a model and blur it. So it is first screened on a
sample of the training users, against what is already known of them. Only what passes is computed
for everyone and learned from.

| module | what it does |
| --- | --- |
| sources.py | reads each of these things as cells, which tables/features.py turns into tokens |
| pairs.py | makes further sources of two cells in one row |
| sample.py | draws the sample, with what the content model misses about each user |
| signs.py | the statistical tests, on arrays |
| combinations.py | searches for tokens that tell only together, such as two likes |
| circles.py | looks at what a user's friends' rows show |
| screening.py | runs all that on the sample |
| readers.py | makes features of what passed |
| row_order.py | the attack on the order of rows, which is kept apart from `stacked` |
"""
