"""Engines: where a job's arrays are kept, and where functions on them run.

The mathematics is written once, against the interface in engine.py. task.py runs it in one process,
and tiled.py runs it as Spark tasks.
"""
