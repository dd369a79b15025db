"""Attribute inference: priors, methods and their evaluation."""
