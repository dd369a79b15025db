"""The attacks on a graph. catalog.py lists them, and signals.py all that they compute."""
