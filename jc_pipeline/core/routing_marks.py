"""How a trace shows that its agent was routing."""

import re

# In the model's name and in every id of a reply that the main model did not write.
ROUTED = "jcp-routed"
ROUTED_REPLY = re.compile(ROUTED.encode() + rb'(?:[0-9a-f]{22}|-[\w%.,-]+\\*")')  # in JSON text
# Opens the trace id of a call that a router logged, having drawn its task at random.
FAIR = "jcp-drawn-"
