"""What a GPU would be asked to do, counted on the host: our kernels, and torch's operators."""

import contextlib
import dataclasses
import itertools
import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from genfast import HadamardFrequencies
from genfast import functional as F
from genfast.backends import BACKENDS
from genfast.backends.gpu import sweeps
from genfast.backends.protocol import Projection
from tests.support import groups
from tests.support.accuracy import evaluate
from tests.support.formulas import CASES, each_case, make_inputs

_KERNELS = "prepare", "features", "sweep", "gather", "discrepancy", "hinge", "finish", "signs"
_ALLOCATIONS = {"empty", "empty_like", "new_empty", "empty_strided"}
_WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class _Device(TorchDispatchMode):
    """Lists the launches and the waits, and follows the memory that is allocated."""

    def __init__(self):
        super().__init__()
        self.launches, self.waits, self.held, self.peak = [], [], 0, 0

    @classmethod
    def _should_skip_dynamo(cls):
        """Saves seconds, by not importing it."""
        return False

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result, name = function(*args, **kwargs or {}), function.overloadpacket.__name__
        if _WAITS & set(function.tags):
            self.waits.append(name)
        if name in _ALLOCATIONS:
            self._hold(result.nbytes)
            weakref.finalize(result.untyped_storage(), self._hold, -result.nbytes)
        elif not function.is_view and name != "promote_types":
            self.launches.append(name)
        return result

    def _hold(self, size):
        self.held += size
        self.peak = max(self.peak, self.held)


@contextlib.contextmanager
def _watching(name, run=True):
    """Each method of Kernels is one launch. Without `run`, results are left unwritten."""
    device, kernels = _Device(), type(BACKENDS[name].kernels)  # also those of its twins

    def counted(kernel, launch):
        def call(*args):
            device.launches.append(kernel)
            if run:
                with _disable_current_modes():  # The interpreter copies its arguments.
                    launch(*args)

        return call

    with pytest.MonkeyPatch.context() as patch, device:
        # Under a mode, calls would go through the custom ops, which hide the operators within.
        patch.setattr("genfast.ops.modes.is_plain_eager", lambda: True)
        for kernel in _KERNELS:
            patch.setattr(kernels, kernel, counted(kernel, getattr(kernels, kernel)))
        yield device


def _problem(case, backend, dims, kind="dense", rows=20, columns=30):
    if backend == "cuda" and (kind == "hadamard" or dims > 32):
        pytest.skip("no such CUDA kernels")
    if kind == "hadamard":
        case = dataclasses.replace(case, hadamard=HadamardFrequencies(dims, columns, seed=0))
    return case, case.inputs(make_inputs(rows, dims, columns))


def _step(case, inputs, wanted, backend, run):
    leaves = {
        key: value.detach().requires_grad_(key in wanted) if torch.is_tensor(value) else value
        for key, value in inputs.items()
    }
    with _watching(backend, run) as device:
        loss = case.ours(**leaves)
        if wanted:
            loss.backward(loss if loss.ndim else None)
    assert all(leaves[key].grad is not None for key in wanted)
    return device


@each_case("hinge", "generator")
@pytest.mark.parametrize(
    ("dims", "kind"), [(2, "dense"), (24, "dense"), (40, "dense"), (40, "hadamard")]
)
def test_a_loss_step_is_at_most_12_launches_and_never_waits(case, dims, kind, emulated):
    """No launch depends on a value, so the kernels themselves run only for the longest step."""
    case, given = _problem(case, emulated, dims, kind, columns=70)
    sets = (itertools.combinations(given, count) for count in range(len(given) + 1))
    steps = [(given, wanted) for wanted in itertools.chain(*sets)]
    for scale, radius_sq in itertools.product([torch.tensor(0.3), 0.3], [given["radius_sq"], 1.0]):
        inputs = given | {"scale": scale, "radius_sq": radius_sq}
        steps.append((inputs, [key for key, value in inputs.items() if torch.is_tensor(value)]))
    for inputs, wanted in steps:
        is_longest = inputs is given and len(wanted) == len(given)
        device = _step(case, inputs, wanted, emulated, run=is_longest)
        assert 3 <= sum(name in _KERNELS for name in device.launches) <= 7, wanted
        assert len(device.launches) <= 12, (wanted, device.launches)
        assert not device.waits
        assert device.peak, "the operators within the back end were not seen"


_FUSED_GROUPS = sorted(groups.CASES.keys() - {"dot_19", "weighted_mean", "mmd"})


@groups.each_grouped_case(*_FUSED_GROUPS)
@pytest.mark.parametrize("size", [(2, 300, 3, 300), (70_000, 2, 3, 2), (3, 16, 24, 70)], ids=str)
def test_a_step_on_groups_is_at_most_12_launches_and_never_waits(case, size, emulated, monkeypatch):
    """The work on few groups is split, which takes the most launches."""
    monkeypatch.setattr(sweeps, "_processors", lambda device: 132)
    given = case.inputs(groups.make_groups(*size))
    # One pass gives no gradient for what a loss's groups share.
    most = ["x", "target"] if "target" in given else list(given)
    for inputs in given, given | {"scale": 0.3}:
        for wanted in [], ["x"], [key for key in most if torch.is_tensor(inputs[key])]:
            device = _step(case, inputs, wanted, emulated, run=False)
            assert "prepare" in device.launches
            assert len(device.launches) <= 12, (wanted, device.launches)
            assert not device.waits


@pytest.mark.parametrize("dims", [3, 24, 49])
def test_small_groups_fill_their_tiles(dims, emulated):
    if emulated == "cuda" and dims > 32:
        pytest.skip("no such CUDA kernels")
    p = Projection(torch.ones(640, 16, dims), torch.ones(256, dims), torch.ones(dims))
    with _watching(emulated, run=False):
        s = sweeps.Sweeper(BACKENDS[emulated].kernels, p)
    for kind, with_grads in itertools.product(sweeps.Kind, [False, True]):
        owners, streamed = s.kernels.tile_shape(kind, s.operands, with_grads, 1)
        if kind.owns_rows:
            assert owners == 16
        elif emulated == "triton":  # A CUDA thread stops at the last row.
            assert streamed == 16


@each_case("features", "cosines", "dot", "dot_3", "dot_19", "mean", "distance")
def test_no_other_operation_waits(case, emulated):
    case, inputs = _problem(case, emulated, 3)
    with _watching(emulated, run=False) as device:
        evaluate(case.ours, inputs)
    assert "prepare" in device.launches
    assert not device.waits


@pytest.mark.parametrize("outputs", [1, 2, 8])
def test_few_outputs_share_their_sweeps(outputs, emulated):
    case, inputs = _problem(CASES["dot_3"], emulated, 32)
    with _watching(emulated, run=False) as device:
        evaluate(case.ours, inputs | {"weight": torch.ones(60, outputs)})
    assert device.launches.count("sweep") == 3  # the result, and a gradient for each side


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_is_not_cast_in_chunks(half, emulated):
    x, freq = torch.ones(4096, 3, dtype=half, requires_grad=True), torch.ones(4096, 3, dtype=half)
    grad, planes = torch.empty(4096, 8192, dtype=half), (freq.float(), torch.ones(4096))
    with _watching(emulated, run=False) as device:
        F.fourier_features(x, freq, 1.0).backward(grad)
    assert [device.launches.count(kernel) for kernel in ("features", "sweep")] == [1, 1]
    with _watching(emulated, run=False) as device:
        F.sign_projection(x.detach(), *planes)
    assert device.launches == ["signs"]


@each_case("hinge", "generator", "dot_3")
@pytest.mark.parametrize(
    "shape", [(4096, 784, 65536), (8192, 32, 65536), (64, 29, 2**20), (256, 783, 2000)], ids=str
)
def test_scratch_on_an_h100_stays_in_its_budget(case, shape, emulated, monkeypatch):
    monkeypatch.setattr(sweeps, "_processors", lambda device: 132)
    rows, dims, columns = shape
    case, small = _problem(case, emulated, dims, rows=7, columns=11)
    if emulated == "triton":
        monkeypatch.setattr("genfast.backends.gpu.triton_launch._FULL_PRECISION", "bf16x6")
    sizes = {7: rows, 11: columns, 22: 2 * columns}
    inputs = {k: torch.empty([sizes.get(n, n) for n in v.shape]) for k, v in small.items()}
    leaves = {key: value.requires_grad_() for key, value in inputs.items()}
    with _watching(emulated, run=False) as device:
        result = case.ours(**leaves)
        if result.ndim:
            result.backward(result)
    gradients = sum(value.nbytes for value in inputs.values())
    linear = 12 * rows * (dims + 32) + 64 * columns
    assert gradients < device.peak <= gradients + linear + sweeps.SCRATCH_BYTES


@pytest.mark.parametrize("shared", ["x", "freq"])
@pytest.mark.parametrize("shape", [(70_000, 16, 30, 256), (6, 9000, 30, 9000)], ids=str)
def test_scratch_for_groups_stays_in_its_budget(shape, shared, emulated, monkeypatch):
    """Neither a gradient for each group of what they share, nor their sums in float64, would."""
    monkeypatch.setattr(sweeps, "_processors", lambda device: 132)
    count, rows, dims, columns = shape
    x = torch.empty(rows, dims) if shared == "x" else torch.empty(count, rows, dims)
    freq = torch.empty(columns, dims) if shared == "freq" else torch.empty(count, columns, dims)
    weights = torch.empty(count, 2 * columns, 1), torch.empty(count, rows, 1)
    with _watching(emulated, run=False) as device:
        p = Projection(x, freq, torch.ones(dims))
        results = sum(t.nbytes for t in BACKENDS[emulated].contract(p, *weights, [True] * 5))
    assert results < device.peak <= results + 2 * x.nbytes + sweeps.SCRATCH_BYTES
