"""Measures samples against real rows."""
