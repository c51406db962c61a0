"""The proxy. One process relays replies; a second one records them and asks the candidates."""
