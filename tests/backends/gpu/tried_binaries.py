"""Prints each Triton binary that some call would launch, and that its trial would not.

It is a program, since the tests' own process interprets Triton. Nothing is compiled or run.
"""

import torch
import triton

from benchmarks.gpu import resources
from genfast.backends import BACKENDS, trials
from genfast.backends.gpu import automatic, sweeps

_SHAPES = (1, 1, 1), (300, 16, 48), (17, 17, 257), (16, 32, 16), (33, 33, 1), (1024, 784, 100)


def main():
    launched, tried, backend = set(), set(), BACKENDS["triton"]

    def note(*, key, fn, **_):
        launched.add((fn.name, str(key)))
        return True  # as if it were compiled

    def passes(_, device, trial, variant):
        before = set(launched)
        launched.clear()
        trials.largest_error(backend.for_trial(variant.packs_freq), device, trial)
        tried.update(launched)
        launched.update(before)

    triton.runtime.driver.set_active(resources._CompilingDriver(90))
    triton.knobs.runtime.jit_cache_hook = note
    backend._missing, BACKENDS["cuda"].most_dims = lambda device: None, {}
    automatic._fault, automatic._is_capturing = passes, lambda device: False
    sweeps._processors = lambda device: 132

    def exercise(*arguments, **options):
        tried.clear()
        launched.clear()
        BACKENDS["automatic"]._verdicts.clear()
        resources.exercise(BACKENDS["automatic"], *arguments, **options)
        assert launched
        for binary in launched - tried:
            print(arguments, options, binary)

    for shape in _SHAPES:
        exercise(*shape)
    exercise(33, 100, 5000, is_hadamard=True)
    exercise(33, 20, 50, dtype=torch.float16)
    torch.set_float32_matmul_precision("high")
    exercise(33, 40, 50)
    sweeps.SCRATCH_BYTES = 1000
    for shape in _SHAPES[:3]:
        exercise(*shape[:2], 50)


if __name__ == "__main__":
    main()
