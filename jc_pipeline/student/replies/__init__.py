"""A student that writes the whole reply: tool calls, JSON, ReAct actions and fixed words. See docs/tool-calls.md."""
