"""The job `thresholds`: how many counts give every bit away, on random designs."""
