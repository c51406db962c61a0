"""Splitting tasks, and fitting a student on one side of them."""
