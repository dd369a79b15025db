"""Reading and checking input tables."""
