"""A generator's loss: its terms, and how they are combined."""
