"""Readers and writers of files. They know formats, and nothing of models."""
