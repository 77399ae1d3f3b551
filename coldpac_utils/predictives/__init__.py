"""A network's outputs under random weights."""
