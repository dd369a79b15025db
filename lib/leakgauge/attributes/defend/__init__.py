"""The `defend` job: changes to a graph, and the search for the cheapest one that is enough.

A *remedy* is a kind of change, such as hiding friendships, and a *level* is a remedy with the share
of rows that it changes. search.py chooses the levels, and trials.py audits each.
"""
