"""The kinds of column. Each turns its values into float64 cells, and cells back into values."""

from .category import MOST_CATEGORIES, Category
from .column import Column, Ordered
from .date import Date
from .distinct import Cells, Distinct, Name
from .duration import Duration
from .inference import KINDS, infer
from .invented import Identifier, Text
from .marks import with_marks
from .number import Count, Number
from .problems import Problem, options
