"""Recorded decision traffic and test suites: importing them, and measuring agreement on answers and actions."""
