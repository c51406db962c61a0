"""A scan's results: filtered, printed and compared."""
