"""Telling the format of a file, and reading each one that is not text."""
