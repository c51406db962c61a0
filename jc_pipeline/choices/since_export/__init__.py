"""Traces that arrive after an export. If the agent was routing they are no fair sample, and may not say so."""
