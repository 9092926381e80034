"""Chooses the planes of a sign projection from data, with NumPy and SciPy's Qhull. Internal."""
