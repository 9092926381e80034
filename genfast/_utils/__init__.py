"""Helpers that know nothing of random features."""
