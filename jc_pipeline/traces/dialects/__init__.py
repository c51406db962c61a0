"""How providers and frameworks write messages, tools and usage, whatever file they come in."""
