"""The thresholds job: at which base rate decoding stops working on random designs."""
