"""The agent as code: each task is run under every arm."""
