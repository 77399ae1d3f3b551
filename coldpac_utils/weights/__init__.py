"""Distributions over a network's weights, and the noise that draws from them."""
