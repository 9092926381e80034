"""Trains the generator of a table. These modules load pandas, so only a table's fit imports them."""
