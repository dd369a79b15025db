"""Reading and checking input tables.

`reader.py` opens a table. Each format yields one or more parts with numbered columns, `assembly.py`
unites the parts, and `table.py` checks every row. Input that is surely wrong is refused. Input that
may have been misread gets a *doubt*: a warning that keeps an audit from passing.
"""
