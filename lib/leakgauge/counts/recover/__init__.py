"""The job `recover`: from published counts to each user's bit. `job.py` runs these steps:

1. `log.py` numbers and checks the tables, and cuts them into blocks on an engine.
2. `releases.py` checks the given counts, or simulates some from the truth.
3. `relations.py` finds the audiences that differ by few users, or lie within one another.
4. `attacks.py` guesses the bits from the counts, and `differences.py` adds what those show.
5. `scoring.py` tallies the right guesses, and writes each user's estimate.

`page.py` reports the findings, and `hiding.py` chooses the counts that a release leaves blank.
"""
