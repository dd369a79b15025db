"""The anonymize job: recoding a table's keys until nobody stands out.

`anonymization.py` runs the steps. `coding.py` gives each key a `Hierarchy`, from a file or from
`ranges.py`. `global_recoding.py` or the package `local` chooses how far to generalise each cell,
and `writing.py` writes the rows in a random order.
"""
