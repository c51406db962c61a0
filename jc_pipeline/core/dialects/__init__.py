"""The ways in which providers and frameworks write a chat call."""
