"""The defenses of counts, which recover, reconstruct and membership share."""
