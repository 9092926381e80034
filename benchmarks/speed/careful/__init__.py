"""Careful PyTorch: each operation as an expert would write it, with no kernel of their own."""

from .operations import OPERATIONS, formulas
from .signs import sign_formulas
from .tiles import Plan, plans
