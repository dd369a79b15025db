"""`reconstruct --crosstab`: attacks on the user's own tables of counts.

People who share every cell are one class, and the unknowns are how many of each class hold each
value of the secret: its holders. So the work grows with the cells and classes, and not with the
rows.

`audit.py` runs the job. In each trial (`trials.py`), `evidence.py` reads the published numbers,
`certainty.py` finds what they prove, and `attacks.py` estimates the rest.
"""
