"""The method `stacked`, which learns how far to trust each kind of evidence.

Several simple predictors each guess a user's value, and a small model is "stacked" on top to weigh
them. It can learn the right weights only from guesses that were made without the user's own label.
So the training users are split into folds, and the predictors are computed under each *masking*:

- Masking 0 to 4 hides the labels of that fold. It gives the evidence on that fold's users.
- The last masking, `UNMASKED`, hides none. It gives the evidence on everyone else.

The steps, in the order of `SIGNALS` in methods/signals.py:

| module | what it does |
| --- | --- |
| folds.py | puts each training user in a fold |
| context.py | describes each user without any label: counts of links, other attributes |
| lookups.py | tabulates the labels by the most telling of those, such as a postcode |
| features.py, ratings.py | turns each user's items, friends and attributes into sparse features |
| content.py | fits a softmax regression on those features, which is the *content model* |
| spreading.py, smoothing.py | averages the labels and that model's guesses over friends |
| validation.py, evidence.py | gathers all this for some training users, as predictors |
| model.py, combiner.py, trees.py | learns to weigh the predictors, and calibrates the result |
| scoring.py | gives every user a probability of each value |

weighing.py and explaining.py then tell which evidence mattered, overall and for one user.
"""

FOLDS = 5
UNMASKED = FOLDS  # the number of the masking that hides no label
HOPS = 3  # how far labels are spread: to friends, their friends, and those users' friends
