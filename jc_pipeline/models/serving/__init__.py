"""Downloading models and serving them on this machine."""
