"""Questions about the machine, and remarks on it, that come up once in a process."""

import functools
import warnings
from collections.abc import Callable


def probed_once(probe: Callable[..., str | None]) -> Callable[..., str | None]:
    """Caches a question about the machine, whose answer torch.compile then takes as a constant."""
    cached = functools.cache(probe)

    def constant(*args: object) -> str | None:
        return cached(*args)

    # torch.compiler.assume_constant_result, without its import of the whole compiler.
    constant._dynamo_marked_constant = True  # type: ignore[attr-defined]
    constant.probe = probe  # type: ignore[attr-defined]
    return constant


@probed_once
def warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)
