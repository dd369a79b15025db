"""Scoring the attacks against the hidden labels, up to an attribute's risk."""
