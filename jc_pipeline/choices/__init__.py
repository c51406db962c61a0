"""Finding closed-set choices in steps, and the reviewer's file."""
