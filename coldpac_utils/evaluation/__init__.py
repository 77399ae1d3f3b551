"""Metrics, sweeps, the moment term and certificates."""
