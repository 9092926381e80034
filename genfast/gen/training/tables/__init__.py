"""Trains the generator of a table, and draws rows from it."""
