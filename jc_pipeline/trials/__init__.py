"""Asking baselines and candidates about a study's cases."""
