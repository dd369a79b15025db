"""The job `reconstruct`: how much of a table's secret column its published counts give away.

`job` runs it on one of two kinds of release: the answers to `queries`, which `query_attacks`
attacks, or the user's own `tables`. For both, `secrets` brings the table to the driver and learns
its baseline, `scoring` turns guesses into findings, and `page` reports those.
"""
