"""Finding a table's wanted columns, and turning their cells into text."""
