"""The relay between an app and its model."""
