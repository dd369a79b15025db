"""The job `recover`: from published counts to each user's bit. `audit.py` runs these steps:

1. `inputs` checks and numbers the tables, and `releases` simulates counts if none were given.
2. `attacking` runs the attacks. `solving` decodes each release in one task (`one_task`) or over
   many (`sweeps`, on `blocks`), and `differences` then compares audiences that differ by one user.
3. `scoring` counts the right guesses, `repeats` decides whether the noise must be drawn again, and
   `judging` gives each level of a defense its risk.
4. `estimates` writes the result for each user, `caveats` words the warnings, and `theory` says what
   density evolution predicts for the design.

Releases are numbered from 0, and a table that holds several has their number in `release`.
"""
