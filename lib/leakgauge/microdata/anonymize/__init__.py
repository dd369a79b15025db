"""The anonymize job: recoding a table's keys until nobody stands out.

`job.py` runs the steps and writes the table, and `page.py` reports them. `hierarchies.py` lists the
coarser labels of each key, and `target.py` says what every class must have. Then either
`global_recoding.py`, or `local_recoding.py` with its `local_search.py`, chooses a label for each
cell. `findings.py` measures what that lost, and what the other columns could still give away.
"""
