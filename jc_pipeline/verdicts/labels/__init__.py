"""A person's rulings on a sample of cases."""
