"""The defenses of counts, which the jobs `recover`, `reconstruct` and `membership` share."""
