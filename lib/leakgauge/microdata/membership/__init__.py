"""The job `membership`: whether counts about a table show who is in it.

`job` runs it on one of two kinds of release: the answers to `random_queries`, or the user's
`own_counts`. For both, `scoring` turns the attacks' scores into accusations and findings, and
`page` reports those.
"""
