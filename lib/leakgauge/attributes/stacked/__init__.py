"""The stacked attack, which learns from the training users how far to trust each kind of evidence.

The training users are cut into folds. A view is the data with one fold's labels hidden, so that no
user's signals hold their own label; the last view hides none, and serves all other users.
"""

FOLDS = 5
HOPS = 3
