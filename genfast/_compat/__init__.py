"""All that serves only what earlier releases stored: models, checkpoints and pickles.

Each kind has a chain of migrations, from format n to n + 1. Only loading imports them.
"""
