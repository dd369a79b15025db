"""The reconstruct job, for random or listed queries. crosstabs/ has it for tables of counts."""
