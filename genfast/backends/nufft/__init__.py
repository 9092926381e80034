"""Sums over one to three columns, as non-uniform Fourier transforms of type 3.

`backend` takes a call if `costs` finds a layout that beats the direct kernels. `points` are divided
as that layout says, and `transforms` computes the sums with one of the `libraries`.
"""
