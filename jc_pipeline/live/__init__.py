"""The live trial: what routing saved, measured against tasks that stayed with the main model."""
