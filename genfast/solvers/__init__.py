"""Optimisation problems in feature space, solved through the fused operations."""
