"""The agent as code, with each task run both ways."""
