"""Asking models: one `Model` protocol, an adapter per API, and an `Evaluator` that caches their answers."""
