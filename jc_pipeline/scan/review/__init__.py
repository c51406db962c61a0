"""The queue of doubtful fields, and the rulings on them."""
