"""The host's side of cuFINUFFT, with FINUFFT standing in for it; and the real one on a GPU."""

import functools
from types import SimpleNamespace

import finufft
import pytest
import torch

from genfast.backends.gpu import probes
from genfast.backends.nufft import backend, gpu, libraries
from tests.support.accuracy import assert_accurate
from tests.support.formulas import CASES, each_case, make_inputs


class StandIn:
    """Has the signatures of cufinufft 2.5's plans, which take tensors and have no adjoint."""

    def __init__(self):
        self.gain, self.sizes, self.stream = 1.0, [], "default"

    def Plan(self, kind, dims, *, gpu_device_id, upsampfac, **options):
        assert upsampfac == 2
        plan = finufft.Plan(kind, dims, upsampfac=upsampfac, nthreads=1, **options)

        def setpts(*coordinates):
            self.sizes.append(len(coordinates[0]))
            assert all(t is None or t.is_contiguous() for t in coordinates)
            plan.setpts(*(t if t is None else t.numpy() for t in coordinates))

        def execute(values):
            assert values.is_contiguous()
            return torch.from_numpy(plan.execute(values.numpy())) * self.gain

        return SimpleNamespace(setpts=setpts, execute=execute)

    def takes(self, case):
        """Whether a call, which must be right either way, reached it after any trial."""
        self.sizes.clear()
        with torch.no_grad():
            pool = make_inputs(123, 2, 77)
        assert_accurate(case, case.inputs(pool), few=3)
        return 123 in self.sizes


@pytest.fixture
def library(monkeypatch):
    """The CPU as a GPU whose only kernels are the reference's."""
    library = StandIn()
    for module in backend, libraries:
        monkeypatch.setattr(module, "installed", {"cufinufft": library}.get)
    monkeypatch.setattr("genfast.ops.operator.choose", lambda *_: "automatic")
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: library.stream)
    monkeypatch.setattr(torch.cuda, "default_stream", lambda _: "default")
    monkeypatch.setattr(backend, "_LEAST_PHASES", 1)
    monkeypatch.setattr(gpu, "_SLOWDOWN", 1e7)
    monkeypatch.setattr(gpu, "_fault", functools.cache(gpu._fault.__wrapped__))
    monkeypatch.setattr(gpu, "warn_once", probes.probed_once(probes.warn_once.probe))
    return library


@each_case("dot_3", "sum_2", "generator")
def test_it_runs_once_it_has_passed_its_trial(case, library):
    assert library.takes(case)


def test_a_wrong_library_is_passed_over_with_one_warning(library):
    library.gain = 1.001
    with pytest.warns(RuntimeWarning, match="cuFINUFFT.*differ from the reference") as seen:
        assert not any(library.takes(CASES[name]) for name in ("dot", "mean"))
    assert len(seen) == 1


def test_it_does_not_run_in_a_graph_or_where_results_must_repeat(library, monkeypatch):
    library.stream = "captured"
    assert not library.takes(CASES["dot"])
    library.stream = "default"
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    assert not library.takes(CASES["dot"])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("dims", [1, 2, 3])
def test_on_a_gpu(dims, monkeypatch):
    pytest.importorskip("cufinufft")
    assert gpu._fault(torch.device("cuda", 0), dims) is None
    monkeypatch.setattr(gpu, "_SLOWDOWN", 1e3)
    case = CASES["generator"]
    assert_accurate(case, case.inputs(make_inputs(5000, dims, 2000, device="cuda")))
