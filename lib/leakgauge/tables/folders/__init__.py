"""Tables that lie in several files."""
