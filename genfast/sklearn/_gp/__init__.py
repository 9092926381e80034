"""Gaussian processes on Fourier features: rows → warping → kernel → posterior."""
