"""Attribute inference: working out what users kept hidden, from the graph around them.

The jobs are in infer/ and defend/. Both plan their rounds (rounds.py, labels.py, values.py), hand
each round to an attacker (attacker.py) who runs the methods (methods.py, priors.py, stacked/),
count its guesses against the hidden labels (guesses.py, scoring.py), and judge the risk
(judging.py). These words are used throughout:

- The *attribute* is the one being audited, such as city. A *value* is one of its values, such as
  Oslo, and a user's *labels* are the values that they disclosed.
- *Targets* are the users whose labels are hidden from the attack, so that it can be scored.
  *Training users* are those whose labels it may learn from.
- *Behaviors* are likes and ratings of *items*.
- The *modelled* values are the `--top-values` commonest. All others are the *long tail*.
- A *round* is one run of all the chosen methods on one set of training users.

"The paper", and its equations and theorems, are AttriInfer (Jia, Wang, Zhang and Gong, WWW 2017).
"""
