from . import functional
from .backends import backend
