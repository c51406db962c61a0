"""The exported policy, the router that applies it, and its audit."""
