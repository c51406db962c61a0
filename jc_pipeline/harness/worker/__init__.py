"""What runs in the process that holds the user's code."""
