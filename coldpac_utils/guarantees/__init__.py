"""`certify`, with a module for each of its methods, and the check of a saved certificate."""
