"""The anonymize job: recoding a table until nobody stands out. anonymization.py runs it."""
