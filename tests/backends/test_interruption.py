"""A signal's handler runs during a long call of the CPU kernels, and can end it."""

import contextlib
import signal

import pytest
import torch

import genfast
from genfast import HadamardFrequencies
from genfast import functional as F


@pytest.fixture(autouse=True)
def _direct_kernels(_clean_state):
    """Transforms would end these calls in a moment."""
    with genfast.backend("cpu"):
        yield


@contextlib.contextmanager
def _every_moment(handler):
    """By the time spent computing, so that a busy machine changes nothing."""
    previous = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def _loss(x, freq):
    center = torch.zeros(2 * freq.shape[0])
    return F.generator_loss(x.requires_grad_(), freq, 1.0, center, 0.5, target=center)


# Each would take many seconds.
_CALLS = {
    "mean": lambda: (F.mean_embedding, torch.ones(2**17, 2), torch.ones(2**19, 2)),
    "one stripe": lambda: (F.mean_embedding, torch.ones(2**11, 1), torch.ones(2**24, 1)),
    "loss": lambda: (_loss, torch.ones(2**15, 2), HadamardFrequencies(2, 2**19)),
    "signs": lambda: (F.sign_projection, torch.ones(2**15, 2**9), torch.ones(2**16, 2**9)),
}


@pytest.mark.parametrize("make", _CALLS.values(), ids=_CALLS)
@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_a_kernel(make, threads):
    torch.set_num_threads(threads)
    function, *arguments = make()
    options = {"scale": 1.0} if function is F.mean_embedding else {}
    options |= {"packed": True} if function is F.sign_projection else {}
    places = []

    def interrupt(_, frame):
        # A kernel that ignored signals would let this run once, after it had returned.
        if frame.f_code.co_filename.endswith("backends/cpu.py"):
            places.append(frame.f_lasti)
            if places.count(frame.f_lasti) == 2:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), _every_moment(interrupt):
        function(*arguments, **options)
    assert F.mean_embedding(torch.zeros(99, 1), torch.ones(1, 1), 1.0).tolist() == [1, 0]


def test_a_handler_that_raises_nothing_changes_nothing():
    x, freq, calls = torch.randn(2**13, 2), torch.randn(2**16, 2), []
    with _every_moment(lambda *_: calls.append(F.fourier_features(x[:99], freq[:99], 1.0))):
        found = F.mean_embedding(x, freq, 1.0)
    assert calls
    assert torch.equal(found, F.mean_embedding(x, freq, 1.0))


def test_a_handler_may_cast_the_kernels_tensors():
    x, freq = torch.randn(500, 600), torch.randn(2**16, 600)
    expected = F.mean_embedding(x, freq, 0.04)

    def cast(_, frame):
        if frame.f_code.co_filename.endswith("backends/cpu.py"):
            freq.data = freq.data[:1].half()

    with _every_moment(cast):
        found = F.mean_embedding(x, freq, 0.04)
    assert freq.dtype == torch.float16
    assert torch.equal(found, expected)
