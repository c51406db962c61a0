"""The built-in model, fitted on the traces themselves."""
