"""The audit of a released table against its original, which `reidentify` and `anonymize` share.

`audit.py` runs the steps, on the tables that `inputs.py` loads and `roles.py` describes:

1. `people.py` draws the people who are scored, and `questions.py` says what an attacker would like
   to know of their secrets.
2. `attacks.py`, `published.py`, `joining.py` and `subtracting.py` hold the attacks. For each,
   `evidence.py` finds the released rows that fit each person. `labels.py` reads cells such as
   `30-39` for it, and `search.py` is its inner loop.
3. `guessing.py` turns those rows into guesses, with the help of `forest.py`. `scoring.py` judges
   them, and `singling.py` counts who is singled out.
4. `giveaways.py` looks at what the other columns and the order of the rows give away, with
   `ties.py`, `order.py` and `alignment.py`. `doubts.py` says what could not be looked at.

`findings.py` holds the result, `phrases.py` words it, and `advice.py` chooses the next command.
"""
