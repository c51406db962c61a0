"""Tables that recorded decision traffic fills."""
