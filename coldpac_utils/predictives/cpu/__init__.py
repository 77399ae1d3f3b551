"""Ways to get the same outputs sooner on a CPU."""
