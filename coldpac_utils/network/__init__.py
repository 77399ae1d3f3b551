"""A private copy of the user's model, its data, and its derivatives."""
