"""Audits of a table and its statistics: re-identification, reconstruction and membership."""
