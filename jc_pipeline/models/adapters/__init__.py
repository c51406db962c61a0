"""One small adapter per API."""
