"""The kinds of column. Each turns its values into float64 cells, and cells back into values."""

from .category import MOST_CATEGORIES, Category
from .column import Column, Ordered
from .distinct import Cells, Codes, Distinct, Flags, Name
from .errors import options
from .identifiers.invented import Identifier, Text
from .inference import KINDS, infer
from .number import Count, Number
from .times.date import Date
from .times.duration import Duration
