"""The user's own files and code: opening them, and running code in a child process."""
