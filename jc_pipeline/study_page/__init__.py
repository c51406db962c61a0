"""The pages that `jcp ui` serves beside Dagster's: the study at a glance, and the places to approve and to rule."""
