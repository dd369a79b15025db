"""Sentences and tables that the reports of several jobs share."""
