"""Pulling traces from a tracing service: one loop, and a short description of each service."""
