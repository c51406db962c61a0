"""How each tracing product or log wraps its steps."""
