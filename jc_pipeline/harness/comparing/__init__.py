"""Arms against the baseline, task by task."""
