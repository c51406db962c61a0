"""A synthetic travel agent, for trying the product with no key or server."""
