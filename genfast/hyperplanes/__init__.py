"""Chooses the planes of a sign projection from data, with NumPy and SciPy's Qhull. Internal."""

from .placement import random_planes
from .shapes import shape_planes
