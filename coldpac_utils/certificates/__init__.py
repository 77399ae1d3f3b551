"""What a certificate rests on: its checks, its losses, the Gibbs risk, and training for it."""
