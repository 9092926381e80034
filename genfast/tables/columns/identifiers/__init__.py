"""Tells the columns that may identify someone, and makes up values for them."""
