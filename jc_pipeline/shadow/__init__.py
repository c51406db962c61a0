"""Live decision traffic: the proxy, its records, suites and action agreement."""
