"""Prints each Triton binary that some call would launch, and that its trial would not.

It is a program, since the tests' own process interprets Triton. Nothing is compiled or run.
"""

import torch
import triton

from benchmarks.gpu import resources
from genfast.backends import BACKENDS, mixed, trials
from genfast.backends.gpu import automatic, sweeps
from genfast.backends.protocol import SUMS, Projection

_SHAPES = (1, 1, 1), (300, 16, 48), (17, 17, 257), (16, 32, 16), (33, 33, 1), (1024, 784, 100)


def main():
    launched, tried = set(), set()

    def note(*, key, fn, **_):
        launched.add((fn.name, str(key)))
        return True  # as if it were compiled

    def passes(backend, device, trial):
        before = set(launched)
        launched.clear()
        trials.largest_error(backend, device, trial)
        tried.update(launched)
        launched.update(before)

    triton.runtime.driver.set_active(resources._CompilingDriver(90))
    triton.knobs.runtime.jit_cache_hook = note
    type(BACKENDS["triton"])._missing, type(BACKENDS["cuda"]).most_dims = lambda *_: None, {}
    automatic.fault_of, automatic._is_capturing = passes, lambda device: False
    sweeps._processors = lambda device: 132

    def exercise(*arguments, calls=resources.exercise, name="automatic", **options):
        tried.clear()
        launched.clear()
        BACKENDS["automatic"]._verdicts.clear()
        calls(BACKENDS[name], *arguments, **options)
        assert launched
        for binary in launched - tried:
            print(arguments, options, binary)

    for shape in _SHAPES:
        exercise(*shape)
    exercise(33, 100, 5000, is_hadamard=True)
    exercise(33, 20, 50, dtype=torch.float16)
    for shape in (1, 1, 1, 1), (9, 16, 49, 20), (2, 64, 17, 20):
        exercise(*shape, calls=resources.exercise_groups)
    # A family's own trial must add up split sums too.
    for rows in 50, 500:
        p = Projection(torch.ones(2, rows, 3), torch.ones(5, 3), torch.ones(3))
        exercise(calls=lambda b, p=p: b.matching_loss(p, torch.ones(2, 10), True, [False] * 4))
        exercise(calls=lambda b, p=p: b.harmonic_means(p, 3, None, SUMS[:4]))
        exercise(calls=lambda b, p=p: b.contract(p, None, p.x, SUMS))
    twin = mixed("automatic", torch.bfloat16)
    exercise(33, 64, 50, name=twin)
    exercise(3, 5, 70, 50, calls=resources.exercise_groups, name=twin)
    torch.set_float32_matmul_precision("high")
    exercise(33, 40, 50)
    sweeps.SCRATCH_BYTES = 1000
    for shape in _SHAPES[:3]:
        exercise(*shape[:2], 50)


if __name__ == "__main__":
    main()
