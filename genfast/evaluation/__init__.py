"""Measures samples against real rows.

`import genfast` loads this package, so the modules that need pandas, SciPy, scikit-learn or
matplotlib load only when they are used.
"""

from .api import evaluate
