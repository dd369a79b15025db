"""The reidentify job: who stands out in a table."""
