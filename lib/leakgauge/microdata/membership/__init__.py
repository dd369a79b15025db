"""The membership job: whether statistics show who is in a table."""
