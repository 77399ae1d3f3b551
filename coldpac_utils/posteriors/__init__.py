"""Curvature, tempering, sampling, KL and evidence."""
