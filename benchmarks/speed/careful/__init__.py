"""Careful PyTorch: each operation as an expert would write it, with no kernel of their own."""

from .groups import group_formulas
from .operations import OPERATIONS, formulas
from .signs import sign_formulas
from .sigreg import sigreg_formulas
from .tiles import Plan, plans
