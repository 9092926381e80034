"""Autograd and registration with torch, written once for all operations and back ends."""
