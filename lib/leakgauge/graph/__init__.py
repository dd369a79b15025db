"""A social graph on an engine: building it, storing it, and multiplying by its matrices.

chunks.py has the matrices and network.py the graph that is made of them. ingest.py builds one from
tables, and store.py saves and loads it. product.py is the sparse product that the attacks share.
"""
