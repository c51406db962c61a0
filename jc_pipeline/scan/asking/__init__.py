"""Putting a table's entries to a model."""
