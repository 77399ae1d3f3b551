"""The book's networks and their training."""
