"""The student: a small classifier fitted on a study's own cases."""
