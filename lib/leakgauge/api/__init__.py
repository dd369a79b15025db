"""The jobs as functions on a caller's own DataFrames."""
