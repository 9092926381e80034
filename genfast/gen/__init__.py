"""The trainer for Geometric Enclosing Networks. Its public names are in `genfast` itself."""
