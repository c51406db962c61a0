"""Checking every field of a table, and the review queue."""
