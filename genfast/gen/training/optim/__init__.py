"""The optimiser of every network, and the two ways in which a generator's steps are redirected."""
