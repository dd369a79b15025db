"""The reidentify job: who stands out in a table on the keys that an outsider could know.

`job.py` runs the steps, `page.py` reports them, and `next_step.py` gives the advice. The risk comes
from `microdata/release/`. `audit.py` measures a table's classes: it groups the rows by their keys
(`classes.py`), and adds the figures of `secrets.py` (l-diversity and t-closeness), `survey.py`
(weights and households) and `population.py` (if the table is a sample). Then `keys.py` finds which
keys are to blame, and `linkage.py` matches a list of known people.
For a graph, the job is in `graph/finding/`.
"""
