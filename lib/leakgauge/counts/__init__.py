"""Finding each person's secret bit from published counts, and the defenses against that.

The words come from a news feed, as in Du Su and Yi Lu, "Infer User Preferences from Aggregate
Measurements". An article is pushed to some users, its audience. Each user has a bit, which is 1 if
they read what they get, and an article's count is the number of ones in its audience. The design
says who is in which audience, and the rate is the share of users whose bit is 1. A statistic about
a table is the same problem: a query is an article, and a row is a user.

- The jobs are `design.py`, `thresholds.py` and `recover/`. Their options are in `settings.py`.
- `decoding/` finds bits from counts, and `theory.py` predicts when that succeeds.
- `mechanisms.py` and `defenses.py` change counts before they are published.
- `sweep.py` runs the levels and trials of every audit of counts, and `sweep_page.py` reports them.
"""
