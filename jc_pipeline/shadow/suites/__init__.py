"""Test suites: fixed items, often labelled, that stand in for traffic."""
