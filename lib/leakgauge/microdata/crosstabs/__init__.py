"""Attacks on a holder's own tables of counts.

People who share every cell are one class, and the unknowns are how many of each class hold each
value. So the work grows with the cells and classes, and not with the rows.
"""
