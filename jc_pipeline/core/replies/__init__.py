"""A reply taken apart into fields, and the choices read from them."""
