"""The attacks on a user's own tables of counts, which `reconstruct` and `membership` both run.

People who share every cell are one *class*, and the unknowns are how many of each class hold each
value of the secret: its *holders*. So the work grows with the cells and classes, not with the rows.

`tables` lays out the cells and reads the published numbers. `certainty` finds what they prove, with
the help of `proofs`, and `attacks` estimates the rest.
"""
