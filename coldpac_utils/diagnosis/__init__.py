"""One call that says whether cooling helps a trained network."""
