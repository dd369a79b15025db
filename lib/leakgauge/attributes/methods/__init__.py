"""The attacks on a graph. catalog.py lists them, and signals.py lists all that they compute."""
