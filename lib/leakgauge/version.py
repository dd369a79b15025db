"""A result is stale only if another version wrote it, so raise this when the gate catches more."""

__version__ = "0.16.0"
