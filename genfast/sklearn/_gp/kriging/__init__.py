"""Kriging: a stationary process on one to three columns, with all the frequencies that it needs.

`learning` fits a `mixture` of Gaussian kernels to rows and their `neighbors`. `lattices` turns that
kernel into weighted frequencies, `solver` finds their weights, and a `field` predicts.
"""
