"""Measuring leakgauge beside its peers, which are other implementations of the same task.

Both sides always run on the same machine in the same run, so their ratio means something.
`./submit.sh benchmark NAME` runs one, and settings.py lists them. A benchmark calls the jobs as a
user would, and reaches into the package only to time an inner step.
"""
