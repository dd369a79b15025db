"""The audits of a table with a row for each person, and of statistics about it.

- `reidentify/` finds who stands out, and `anonymize/` recodes the table until nobody does.
- `reconstruct/` rebuilds a secret column from queries, and `crosstabs/` from tables of counts.
- `membership/` tells from counts who is in the table.

The modules beside them are shared. Throughout, a class is the rows that agree in every column that
the attacker knows, a heading is a column's name as the user wrote it, and a name is the safe one
under which we hold that column (see `headings.py`).
"""
