"""One small adapter per API behind one evaluate path."""
