"""The method `stacked`, which learns how far to trust each kind of evidence.

Several simple predictors each guess a user's value, and a small model is "stacked" on top to weigh
them. It can learn the right weights only from guesses that were made without the user's own label.
So the training users are split into folds, and the predictors are computed under each *masking*:

- Masking 0 to 4 hides the labels of that fold. It gives the evidence on that fold's users.
- The last masking, `UNMASKED`, hides none. It gives the evidence on everyone else.

| module | what it does |
| --- | --- |
| fitting.py | puts each training user in a fold; the loss and the minimiser that all models use |
| context.py | describes each user without any label, and tabulates the labels by the best of that |
| content.py | fits the *content model* on each user's items, friends and attributes |
| extending.py | extends that model by all else in the files that tells something (see ../further) |
| evidence.py | averages the labels and that model's guesses over friends, and gathers it all |
| combiner.py | learns how much each predictor is worth |
| model.py | adds trees and a calibration to that, which makes the *top model* |
| scoring.py | fits that on the engine, and gives every user a probability of each value |
| blank_profiles.py | the method itself, which repeats all this for users with blank profiles |
| explaining.py | tells which evidence mattered, overall and for one user |

New evidence enters as a `Source` in ../further/sources.py, under a kind of its own. All later steps
then use it, and the report says what it gives away.
"""

FOLDS = 5
UNMASKED = FOLDS  # the number of the masking that hides no label
HOPS = 3  # how far labels are spread: to friends, their friends, and those users' friends


# The kinds of evidence, by the names that a report gives them.
FROM_FRIENDS = "friends"
FROM_BEHAVIORS = "behaviors"
FROM_ACTIVITY = "numbers of friends and behaviors"
FROM_RATINGS = "ratings"
FROM_FRIENDS_ATTRIBUTES = "friends' other attributes"
FROM_RARE_ATTRIBUTES = "rarely disclosed attributes"


def own_attribute(name: str) -> str:
    """The kind of evidence that is a user's own value of another attribute."""
    return f"own attribute {name!r}"
