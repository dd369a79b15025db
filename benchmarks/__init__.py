"""Measuring leakgauge beside its peers, which are other implementations of the same task.

Both sides always run on the same machine in the same run, so their ratio means something.
"""
