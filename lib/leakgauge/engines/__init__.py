"""Engines: where a job's arrays are kept, and where functions on them run.

The mathematics is written once, against the interface in engine.py. task.py runs it in one process,
tiled.py and transport.py run it as Spark tasks, and choice.py chooses between the two. On top of
that interface, tables.py counts and joins, numbering.py gives ids to names, and hashing.py draws.
"""
