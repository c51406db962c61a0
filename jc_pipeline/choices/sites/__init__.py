"""Which calls come from the same place in the agent, and what their prompts have in common."""
