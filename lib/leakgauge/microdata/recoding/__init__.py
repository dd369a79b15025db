"""Generalising a table's keys until every class is large and diverse enough."""
