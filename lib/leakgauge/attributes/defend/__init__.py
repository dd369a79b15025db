"""The job `defend`: changes to a graph, and the search for the cheapest one that is enough.

A *remedy* is a kind of change, such as hiding friendships, and remedies.py lists them. A *level* is
a remedy with the share of rows that it changes. job.py runs it and chooses the levels,
trials.py audits each, utility.py measures what it costs, and page.py reports them.
"""
