"""Finding each person's secret bit from published counts, and the defenses against that.

The words come from a news feed, as in Du Su and Yi Lu, "Infer User Preferences from Aggregate
Measurements". An article is pushed to some users, its audience. Each user has a bit, which is 1 if
they read what they get, and an article's count is the number of ones in its audience. The design
says who is in which audience, and the rate is the share of users whose bit is 1. A statistic about
a table is the same problem: a query is an article, and a row is a user.
"""
