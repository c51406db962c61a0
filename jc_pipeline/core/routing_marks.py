"""How a trace shows that its agent was routing."""

# In the model's name and in every id of a reply that the main model did not write.
ROUTED = "jcp-routed"
# Opens the trace id of a call that a router logged, having drawn its task at random.
FAIR = "jcp-drawn-"
