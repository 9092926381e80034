"""Sets of made-up values that hold no real one, and that are described without any."""

import math
import re
import string
from dataclasses import dataclass
from itertools import takewhile
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..distinct import sample_of

_ALPHABETS = {"9": string.digits, "A": string.ascii_uppercase, "a": string.ascii_lowercase}
_ALPHABETS |= {"x": "0123456789abcdef", "X": "0123456789ABCDEF"}
_FEW, _LONGEST_TAG = 20, 4
_LONGEST, _TRIES, _MOST_DRAWN = 64, 200, 2**62


@dataclass
class Integers:
    """From `start` on. None below `start + size` is real, nor any at all unless `is_bounded`."""

    start: int
    size: int
    is_bounded: bool = False

    @classmethod
    def beside(cls, real: pd.Series, most: int) -> Self:
        """Above the real values, from a round number. `most` is the largest of their dtype."""
        largest = max(int(real.max()), 9)
        unit = 10 ** (len(str(largest)) - 1)
        start = (largest // unit + 1) * unit
        if start < _MOST_DRAWN:
            return cls(start, max(min(10 ** len(str(start)), most, 2 * _MOST_DRAWN) - start, 1))
        # Hashes fill all 64 bits, so made-up ones go well inside the widest gap between them.
        ends = np.sort(np.append(real.to_numpy(object), [0, most]))
        widest = np.diff(ends).argmax()
        unit = 10 ** (len(str(gap := int(ends[widest + 1] - ends[widest]))) - 2)
        # A gap at either end of the dtype's range would give a real value away by its size.
        size = gap // 2 if 0 < widest < len(real) else gap // 2 // unit * unit
        return cls((int(ends[widest]) // unit + 2) * unit, min(size, _MOST_DRAWN), True)

    def draw(self, count: int, rng: np.random.Generator) -> NDArray[np.uint64]:
        """All different."""
        size = self.size if self.is_bounded else max(self.size, count)
        return rng.choice(size, count, replace=False).astype(np.uint64) + np.uint64(self.start)


@dataclass
class Pattern:
    """`prefix`, which no real value starts with, then a character for each of `slots`."""

    prefix: str
    slots: str
    suffix: str = ""

    @classmethod
    def like(cls, real: pd.Series) -> Self:
        """With the real values' common start and their most common shape."""
        sample = sample_of(real)
        if sample.str.contains("@", regex=False).mean() > 0.5:
            return cls.beside(real, "user", "9" * 6, "@example.com")
        # A common start with digits in it could be most of a real key.
        pairs = zip(real.min(), real.max(), strict=False)
        start = "".join(
            a for a, _ in takewhile(lambda p: p[0] == p[1] and not p[0].isdigit(), pairs)
        )
        start = start[: real.str.len().min() - 1]
        # What just a few values share could be a name, and so could a part of a path.
        if (len(real) <= _FEW and len(start) > _LONGEST_TAG) or "/" in start[_LONGEST_TAG:]:
            start = ""
        rests = [text[len(start) : _LONGEST] for text in sample]
        shape = pd.Series(["".join(map(_slot, rest)) for rest in rests]).mode()[0]
        for slot in "xX":
            if set("".join(rests)) - {"-"} == set(_ALPHABETS[slot]):
                shape = re.sub("[9aA]", slot, shape)
        return cls.beside(real, start, shape)

    @classmethod
    def beside(cls, real: pd.Series, start: str, slots: str, suffix: str = "") -> Self:
        """Fills as few of the first slots as it takes to differ from every real value."""
        real, rng, filled = real.str.lower(), np.random.default_rng(0), 0
        # Software that reads digits as a number would drop a zero in front.
        allows_zero = real.str.startswith("0").any()
        while True:
            slots = slots.ljust(filled + 1, "9")
            taken = real.str[: len(start) + filled].unique()
            tries = pd.Series(cls(start, slots[:filled])._spelled(_TRIES, rng), dtype=real.dtype)
            free = tries[
                ~tries.str.lower().isin(taken) & (allows_zero | ~tries.str.startswith("0"))
            ]
            if len(free):
                return cls(free.iloc[0], slots[filled:], suffix)
            filled += 1

    def draw(self, count: int, rng: np.random.Generator) -> NDArray[np.object_]:
        """All different, and longer than the pattern if it has too few values."""
        slots = self.slots
        while (size := math.prod(len(_ALPHABETS.get(slot, slot)) for slot in slots)) < count:
            slots += "9"
        serials = rng.choice(min(size, _MOST_DRAWN), count, replace=False)
        return Pattern(self.prefix, slots, self.suffix)._spelled(count, rng, serials)

    def _spelled(
        self, count: int, rng: np.random.Generator, serials: NDArray[np.int64] | None = None
    ) -> NDArray[np.object_]:
        """The last slots spell `serials`, and those that are left over are random."""
        letters, spelled = np.zeros((count, len(self.slots) + 1), "U1"), 1
        for place, slot in reversed([*enumerate(self.slots)]):
            alphabet = np.array([*_ALPHABETS.get(slot, slot)])
            if serials is None or spelled >= _MOST_DRAWN:
                letters[:, place] = rng.choice(alphabet, count)
            else:
                letters[:, place] = alphabet[serials // spelled % len(alphabet)]
                spelled *= len(alphabet)
        return self.prefix + letters.view(f"U{letters.shape[1]}")[:, 0].astype(object) + self.suffix


def _slot(char: str) -> str:
    if char.isdigit():
        return "9"
    if char.isupper():
        return "A"
    return "a" if char.isalpha() or not char.isprintable() else char
