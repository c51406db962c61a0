"""choices.yaml: what was found, and what the reviewer made of it."""
