"""Checks of the plain settings that layers and the trainer share."""

import math
import numbers


def require_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def require_share(name: str, value: object) -> None:
    if not isinstance(value, numbers.Real) or not 0 < float(value) <= 1:
        raise ValueError(f"{name} must be above 0 and at most 1, not {value!r}")


def require_amount(name: str, value: object, *, zero_allowed: bool = False) -> None:
    amount = float(value) if isinstance(value, numbers.Real) else math.nan
    if not (0 < amount < math.inf or (zero_allowed and amount == 0)):
        bound = "at least 0" if zero_allowed else "above 0"
        raise ValueError(f"{name} must be a finite number {bound}, not {value!r}")


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        *others, last = map(repr, choices)
        raise ValueError(f"{name} must be {', '.join(others)} or {last}, not {value!r}")


def require_seed(seed: object) -> None:
    if seed is not None and not (isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**63):
        raise ValueError(f"seed must be None or a whole number from 0 to 2**63 - 1, not {seed!r}")
