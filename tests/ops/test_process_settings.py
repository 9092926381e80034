"""What belongs to the whole process is left as it was, also while a call runs."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

from genfast import functional as F
from genfast.backends import BACKENDS
from genfast.nn import FourierFeatures, FourierLinear
from tests.support.accuracy import error
from tests.support.programs import run_python


@pytest.fixture
def _restored_precision():
    yield
    torch.set_float32_matmul_precision("highest")


def _precision():
    libraries = torch.backends.mkldnn, torch.backends.cuda
    settings = (library.matmul.fp32_precision for library in libraries)
    return torch.get_float32_matmul_precision(), *settings


@pytest.mark.usefixtures("_restored_precision")
@pytest.mark.parametrize("setting", ["medium", "high"])
@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("rows", [4, 600])
def test_other_threads_keep_their_precision_during_a_layer(rows, trains, setting, monkeypatch):
    layer, x = FourierLinear(FourierFeatures(8, 2048), 512), torch.randn(rows, 8)
    expected, seen = layer(x).detach(), set()

    def watched(kernel, *args):
        with ThreadPoolExecutor(1) as other:
            seen.add(other.submit(_precision).result())
        return kernel(*args)

    for name in "features", "linear":
        monkeypatch.setattr(BACKENDS["cpu"], name, partial(watched, getattr(BACKENDS["cpu"], name)))
    torch.set_float32_matmul_precision(setting)
    asked = _precision()
    with torch.set_grad_enabled(trains):
        found = layer(x)
    if trains:
        found.sum().backward()
    assert seen == {asked}
    if setting == "medium":
        assert error(found.detach(), expected.double()) < 1e-6


@pytest.mark.usefixtures("_restored_precision")
def test_a_gram_matrix_is_never_in_tf32(monkeypatch):
    x, freq = torch.randn(50, 3), torch.randn(20, 3)
    expected = F.feature_gram(x.double(), freq.double(), 1.0)
    torch.set_float32_matmul_precision("high")
    monkeypatch.setattr(torch.Tensor, "addmm_", None)
    assert error(F.feature_gram(x, freq, 1.0), expected) < 1e-6


def test_the_import_changes_no_setting():
    code = """
        import inspect, os, signal, warnings, numpy, torch

        def state():
            handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
            of_torch = torch.get_num_threads(), torch.get_rng_state().tolist()
            return list(warnings.filters), dict(os.environ), handlers, of_torch

        hooks, register = [], os.register_at_fork

        def watched(**given):
            hooks.append(inspect.stack()[1].frame.f_globals["__name__"])
            register(**given)

        before, os.register_at_fork = state(), watched
        import genfast
        print(state() == before and "genfast._utils.fork" not in hooks)
    """
    assert run_python(code).split() == ["True"]
