"""The page and the summaries of a study's results."""
