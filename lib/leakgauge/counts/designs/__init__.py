"""Who is in which count, and the random designs that the job `design` draws."""
