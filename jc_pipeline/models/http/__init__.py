"""Reaching a model over HTTP."""
