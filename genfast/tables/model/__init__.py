"""The generator for tables, its training and its sampling."""
