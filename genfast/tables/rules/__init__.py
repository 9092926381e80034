"""What holds in every row of a table, and so must hold in every sample."""

from .rule import Lookup, Rule, parse_rule
from .rule_set import RuleSet
from .search import choose_rules, find_rules
