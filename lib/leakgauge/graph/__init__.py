"""A social graph on an engine, and the jobs `generate` and `ingest`, which settings.py declares.

chunks.py has the matrices, and network.py the graph that is made of them. ingest.py builds one from
tables, and store.py saves and loads it. published.py lists all else that the tables show, such as
further columns, and keeping.py keeps that. product.py is the sparse product that the attacks share,
with its inner loop in kernel.py, and propagation.py repeats it until the scores settle.
reach.py takes means over friends for some users alone.
finding/ looks for users in a graph whose ids have been replaced.
"""
