"""Options that a prompt lists in its own wording."""
