"""Whole fits of the Gaussian processes, beside other models."""
