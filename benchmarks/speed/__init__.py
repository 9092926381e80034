"""Time and memory beside other implementations: `make bench`."""
