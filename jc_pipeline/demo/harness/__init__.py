"""The synthetic travel agent as a harness, with rules that stand in for both of its models."""
