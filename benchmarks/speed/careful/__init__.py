"""Careful PyTorch: each operation as an expert would write it, with no code outside torch."""

from .operations import OPERATIONS, formulas
from .tiles import Plan, plans
