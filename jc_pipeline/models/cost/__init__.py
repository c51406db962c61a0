"""What calls cost, and the limit on that."""
