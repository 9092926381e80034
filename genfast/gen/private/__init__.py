"""Differentially private fits. `release.py` alone reads the data, and gives out only noisy sums."""
