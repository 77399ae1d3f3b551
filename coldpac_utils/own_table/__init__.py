"""A user's table: reading it, training on it, and predicting new rows."""
