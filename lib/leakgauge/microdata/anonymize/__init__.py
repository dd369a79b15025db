"""The anonymize job: recoding a table's keys until nobody stands out.

`job.py` runs the steps, and `page.py` reports them. `hierarchies.py` lists the coarser labels of
each key, and `target.py` says what every class must have. Then `global_recoding.py` or
`local_recoding.py` chooses a label for each cell. The latter uses `local_search.py` for k and l
alone, and `balancing.py` for a limit on the secrets' risk. `findings.py` measures what that lost.
`writing.py` writes the table, which `microdata/release/` audits with those of `earlier.py`.
"""
