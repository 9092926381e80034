"""The trial of a GPU's kernels before their first use, with faults planted in the emulations."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import genfast
from genfast import HadamardFrequencies, backends
from genfast import functional as F
from genfast.backends import BACKENDS, mixed, select, trials
from genfast.backends.gpu import automatic, probes
from genfast.cli import doctor
from tests.gen.training.recorded_graph import stand_in_for_cuda
from tests.support import groups
from tests.support.accuracy import error, evaluate
from tests.support.data import DATA
from tests.support.formulas import CASES, make_inputs
from tests.support.models import quick
from tests.support.programs import has_triton, run

pytestmark = pytest.mark.filterwarnings("error:.*genfast.*:RuntimeWarning")
CPU = torch.device("cpu")


class Gpu:
    """The CPU as a GPU on which one back end is emulated, and the user names none."""

    def __init__(self, name, monkeypatch):
        self.name, self.monkeypatch, self.trials = name, monkeypatch, []
        self.graphs, self.launches = stand_in_for_cuda(monkeypatch), 0
        monkeypatch.setattr(automatic.AutomaticBackend, "_verdicts", {})
        monkeypatch.setattr(automatic.AutomaticBackend, "_failed", set())
        monkeypatch.setattr(backends, "CPU", None)
        monkeypatch.setattr(backends, "_GPU_TYPE", "cpu")
        backends._choice.name = ""  # until `emulated` restores it
        monkeypatch.setattr(automatic, "warn_once", probes.probed_once(probes.warn_once.probe))
        other = BACKENDS["cuda" if name == "triton" else "triton"]
        monkeypatch.setattr(type(other), "most_dims", {})
        monkeypatch.setattr(automatic, "largest_error", self._tried)
        for kernel in "prepare", "signs":
            self.plant(kernel, self._count)

    def _tried(self, backend, device, trial):
        self.trials.append(trial)
        launches = self.launches
        try:
            return trials.largest_error(backend, device, trial)
        finally:
            self.launches = launches

    def _count(self, *_):
        self.launches += 1

    def plant(self, kernel, fault):
        """`fault` gets the arguments of each launch of that kernel, once it has run."""
        kernels = type(BACKENDS[self.name].kernels)
        launch = getattr(kernels, kernel)

        def faulty(kernels, *args):
            launch(kernels, *args)
            fault(*args)

        self.monkeypatch.setattr(kernels, kernel, faulty)

    def runs_rightly(self, name, dims=3, tolerance=1e-5, rows=None, half=None):
        """Whether the user's call, which must be right either way, reached the kernels.

        With `rows`, it is a call on groups of so many."""
        case, before = (groups.CASES if rows else CASES)[name], self.launches
        inputs = case.inputs(
            groups.make_groups(2, rows, dims, 11) if rows else make_inputs(9, dims, 11)
        )
        wanted = ["x", "target"] if name == "matching" else None
        exact = evaluate(case.plain, inputs, wanted, torch.float64)
        with torch.autocast("cpu", half, enabled=half is not None):
            found = evaluate(case.ours, inputs, wanted)
        assert max(error(found[key], exact[key]) for key in exact) < tolerance
        return self.launches > before


@pytest.fixture
def full_size(emulated, monkeypatch):
    return Gpu(emulated, monkeypatch)


@pytest.fixture
def gpu(full_size, monkeypatch):
    """With trials of one tile, since emulation is slow."""
    monkeypatch.setattr(trials, "_ROWS", 12)
    monkeypatch.setattr(trials, "_FREQUENCIES", 19)
    monkeypatch.setattr(trials, "_GROUPS", {"small": (2, 12, 19), "large": (2, 64, 19)})
    return full_size


@contextlib.contextmanager
def _told_once(words):
    with pytest.warns(RuntimeWarning) as seen:
        yield
    told = [str(each.message) for each in seen if "genfast" in str(each.message)]
    assert [words in message for message in told] == [True], told


def _scaled(tensor, factor=1.001):
    if tensor is not None:
        tensor.mul_(factor)


def _no_compiler(*_):
    raise RuntimeError("ptxas fatal: out of registers")


_FAULTS = {
    "features": ("features", "features", lambda o, norm, out: _scaled(out)),
    "one feature": ("cosines", "features", lambda o, norm, out: out[-1, -1].add_(0.01)),
    "NaN": ("features", "features", lambda o, norm, out: out[0, 0].fill_(torch.nan)),
    "their gradient": ("features", "sweep", lambda o, s: _scaled(s.grads.first)),
    "sums": ("dot", "sweep", lambda o, s: _scaled(s.out)),
    "distances": ("distance", "sweep", lambda o, s: _scaled(s.sums.first)),
    "blocks": ("dot_19", "features", lambda o, norm, out: _scaled(out)),
    "gram": ("gram", "features", lambda o, norm, out: _scaled(out)),
    "loss": ("hinge", "hinge", lambda o, h: _scaled(h.terms[0])),
    "scale's gradient": ("hinge", "finish", lambda o, f: _scaled(f.scale_grad)),
    "target's gradient": ("generator", "sweep", lambda o, s: _scaled(s.matching.target_grad)),
}


@pytest.mark.parametrize("fault", _FAULTS)
def test_a_wrong_kernel_is_not_used_and_the_user_is_told_once(fault, gpu):
    case, *planted = _FAULTS[fault]
    gpu.plant(*planted)
    with _told_once(f"{gpu.name} kernels for"):
        assert not gpu.runs_rightly(case)
        assert not gpu.runs_rightly(case)
    assert len(gpu.trials) == 1
    assert select(CPU, torch.float32, 3) == "reference"


def test_a_fault_in_adding_up_the_shares_of_sums(gpu, monkeypatch):
    monkeypatch.setattr(trials, "_FREQUENCIES", 70)
    gpu.plant("gather", lambda sums, owners, out, gain: _scaled(out))
    with _told_once("for sums"):
        assert not gpu.runs_rightly("dot")


def _repeat_the_first_group(o, tensor):
    if o.groups > 1 and tensor is not None:
        tensor[1:] = tensor[0]


_GROUP_FAULTS = {
    "features": ("features", "features", lambda o, norm, out: _repeat_the_first_group(o, out)),
    "sums": ("mean", "sweep", lambda o, s: _repeat_the_first_group(o, s.out)),
    "shared freq": ("mean", "sweep", lambda o, s: s.pooled and _scaled(s.grads.first)),
    "shared x": ("sum_2", "sweep", lambda o, s: o.steps[0] or _scaled(s.grads.first)),
    "loss": ("matching", "discrepancy", lambda o, terms: _scaled(terms.losses)),
    "its slopes": ("matching", "discrepancy", lambda o, terms: _scaled(terms.means)),
    "later harmonics": ("harmonics", "sweep", lambda o, s: s.skipped and _scaled(s.out, 1.01)),
    "their gradient": ("harmonics", "sweep", lambda o, s: _scaled(s.grads.first)),
}


@pytest.mark.parametrize("fault", _GROUP_FAULTS)
def test_a_fault_with_groups(fault, gpu):
    case, *planted = _GROUP_FAULTS[fault]
    gpu.plant(*planted)
    with _told_once("small groups"):
        assert not gpu.runs_rightly(case, rows=5)
    assert len(gpu.trials) == 1


def test_a_fault_in_the_tiles_of_small_groups(gpu):
    gpu.plant("sweep", lambda o, s: o.groups > 1 and o.row_count < 64 and _scaled(s.out))
    assert gpu.runs_rightly("mean")
    assert gpu.runs_rightly("mean", rows=64)
    with _told_once("small groups"):
        assert not gpu.runs_rightly("mean", rows=63)


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_twin_with_the_same_code_has_no_trial_or_warning_of_its_own(is_wrong, gpu):
    gpu.plant("sweep", lambda o, s: is_wrong and _scaled(s.out))
    with _told_once("for sums") if is_wrong else contextlib.nullcontext():
        for half in None, torch.bfloat16, torch.float16:
            assert gpu.runs_rightly("mean", half=half) != is_wrong
    assert len(gpu.trials) == 1


@pytest.mark.parametrize("fault", ["rounded rows", "large phases"])
def test_a_fault_in_one_twin(fault, gpu):
    _needs_triton(gpu)

    def spoil(o, center):
        if o.packing.half is torch.bfloat16 and fault == "rounded rows":
            o.half_rows[:, 0].zero_()
        elif o.packing.half is torch.bfloat16:
            o.statistics[4:].zero_()

    gpu.plant("prepare", spoil)
    assert gpu.runs_rightly("mean", 64, 5e-3, half=torch.float16)
    with _told_once("bfloat16 products"):
        assert not gpu.runs_rightly("mean", 64, half=torch.bfloat16)


def test_a_kernel_that_fails_to_build_is_passed_over_unless_it_is_named(gpu):
    gpu.plant("prepare", _no_compiler)
    with _told_once("could not be built or run (RuntimeError('ptxas fatal"):
        assert not any(gpu.runs_rightly(case) for case in ("features", "dot", "generator"))
    with genfast.backend(gpu.name), pytest.raises(RuntimeError, match="ptxas"):
        gpu.runs_rightly("features")


def test_right_kernels_are_tried_once_and_used(gpu):
    for dims in 3, 4:
        assert all(gpu.runs_rightly(case, dims) for case in ("features", "cosines", "mean", "dot"))
    assert [trial.family for trial in gpu.trials] == ["features", "sums"]
    assert select(CPU, torch.float32, 3) == gpu.name


def test_the_next_back_end_takes_over(gpu, monkeypatch):
    """The other one is the same emulation, without the fault."""
    other = "cuda" if gpu.name == "triton" else "triton"
    monkeypatch.setitem(backends._ON_GPU, other, BACKENDS[gpu.name].for_trial())
    monkeypatch.setattr(BACKENDS[gpu.name], "features", _no_compiler)
    with _told_once(gpu.name):
        assert gpu.runs_rightly("features", dims=3 if gpu.name == "cuda" else 8)
    assert len(gpu.trials) == 2


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_wrong_signs(dtype, packed, gpu):
    x, normals = torch.randn(9, 3).to(dtype), torch.randn(11, 3)
    with genfast.backend("reference"):
        expected = F.sign_projection(x, normals, packed=packed)
    gpu.plant("signs", lambda x, planes, out: (out.dtype == torch.uint8) == packed and out.neg_())
    with _told_once("for signs"):
        assert_close(F.sign_projection(x, normals, packed=packed), expected)


def test_a_fault_at_one_width(gpu):
    gpu.plant("features", lambda o, norm, out: o.packing.width > 16 and _scaled(out))
    assert gpu.runs_rightly("features", dims=16)
    with _told_once("for features"):
        assert not gpu.runs_rightly("features", dims=17)
    assert gpu.runs_rightly("features", dims=16)


def test_a_fault_with_several_columns_of_weights(gpu):
    gpu.plant("sweep", lambda o, s: s.rank > 1 and _scaled(s.grads.first))
    assert gpu.runs_rightly("dot")
    with _told_once("for several sums"):
        assert not gpu.runs_rightly("dot_3")


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
def test_a_fault_in_one_type(half, gpu):
    x, freq = torch.randn(9, 3).to(half).requires_grad_(), torch.randn(11, 3).to(half)

    def results():
        features = F.fourier_features(x, freq, 1.0)
        return features, *torch.autograd.grad(features, x, features.detach().flip(1))

    with genfast.backend("reference"):
        expected = results()
    gpu.plant("features", lambda o, norm, out: out.dtype == half and _scaled(out, 1.03))
    assert gpu.runs_rightly("features")
    with _told_once(str(half).removeprefix("torch.")):
        assert_close(results(), expected)


def test_a_fault_in_large_phases(gpu):
    gpu.plant("features", lambda o, norm, out: o.p.x.max() > 1e4 and out.zero_())
    with _told_once("for features"):
        assert not gpu.runs_rightly("features")


def _needs_triton(gpu):
    if gpu.name != "triton":
        pytest.skip("only Triton has such kernels")


def test_a_fault_at_one_size_of_hadamard_block(gpu):
    _needs_triton(gpu)

    def reaches_kernels(dims):
        x, freq, before = torch.randn(5, dims), HadamardFrequencies(dims, 70), gpu.launches
        found = F.fourier_features(x, freq, 0.1)
        with genfast.backend("reference"):
            assert_close(found, F.fourier_features(x, freq, 0.1))
        return gpu.launches > before

    gpu.plant("features", lambda o, norm, out: o.packing.width == 128 and _scaled(out))
    assert reaches_kernels(64)
    with _told_once("hadamard"):
        assert not reaches_kernels(65)


def test_a_fault_where_the_frequencies_are_too_many_to_pack(gpu, monkeypatch):
    _needs_triton(gpu)
    monkeypatch.setattr("genfast.backends.gpu.sweeps.SCRATCH_BYTES", 4000)
    gpu.plant("sweep", lambda o, s: o.packing.packs_freq or _scaled(s.out))
    assert gpu.runs_rightly("mean")
    x, freq = torch.randn(5, 3), torch.randn(40, 3)
    with _told_once("for sums"):
        assert_close(F.mean_embedding(x, freq, 1.0), F.fourier_features(x, freq, 1.0).mean(0))


def test_a_chain_of_products_that_loses_one(gpu, monkeypatch):
    _needs_triton(gpu)
    monkeypatch.setattr("genfast.backends.gpu.triton_launch._FULL_PRECISION", "bf16x6")
    assert gpu.runs_rightly("features")
    gpu.plant("prepare", lambda o, center: o.rows[:, 1].zero_())
    with _told_once("for sums"):
        assert not gpu.runs_rightly("dot")


@pytest.mark.parametrize("case", ["features", "generator"])
def test_tf32_is_no_fault_if_it_is_allowed(case, gpu):
    _needs_triton(gpu)

    def round_to_tf32(*tensors):
        for tensor in filter(torch.is_tensor, tensors):
            tensor.view(torch.int32).add_(0x1000).bitwise_and_(~0x1FFF)

    gpu.plant("prepare", lambda o, center: round_to_tf32(o.rows, o.freq))
    gpu.plant("sweep", lambda o, s: round_to_tf32(s.grads.first))
    gpu.plant("sweep", lambda o, s: s.rank == 3 and _scaled(s.out, 1.01))
    torch.set_float32_matmul_precision("high")
    try:
        assert gpu.runs_rightly(case, tolerance=1e-2)
        with _told_once("TF32) differ"):
            assert not gpu.runs_rightly("dot_3")
    finally:
        torch.set_float32_matmul_precision("highest")
    assert not gpu.runs_rightly(case)


def test_a_first_use_within_a_capture_waits_for_nothing(gpu):
    x, freq = torch.randn(5, 3), torch.randn(7, 3)
    with _told_once("before you capture"), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = F.fourier_features(x, freq, 1.0)
    assert (len(gpu.trials), gpu.launches) == (0, 0)
    F.fourier_features(x, freq, 1.0)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        F.fourier_features(x, freq, 1.0)
    assert (len(gpu.trials), gpu.launches) == (1, 2)
    x.normal_()
    graph.replay()
    assert_close(captured, F.fourier_features(x, freq, 1.0))


def test_a_fit_has_its_trials_before_its_captures(gpu):
    model = quick(num_frequencies=16, batch_size=8, ball_steps=8, generator_steps=4)
    model.set_params(coarse_to_fine=False).fit(DATA[:30])
    assert [graph.replays for graph in gpu.graphs] == [1, 1, 1]
    assert gpu.launches


def _under(context):
    def call(function, x):
        with context():
            return function(x)

    return call


_TOOLS = {
    "vmap": lambda function, x: torch.vmap(function)(x[None])[0],
    "vjp": lambda function, x: torch.func.vjp(function, x)[0],
    "autocast": _under(lambda: torch.autocast("cpu", torch.bfloat16)),
    "inference": _under(torch.inference_mode),
    "default device": _under(lambda: torch.device("meta")),
    "compile": lambda f, x: torch.compile(f, fullgraph=True, dynamic=True, backend="aot_eager")(x),
}


@pytest.mark.parametrize("tool", _TOOLS)
def test_a_first_use_under_torchs_tools(tool, gpu):
    x, freq, scale = torch.randn(5, 3), torch.randn(7, 3), torch.ones(3)
    torch.compiler.reset()
    state = torch.get_rng_state()
    found = _TOOLS[tool](lambda x: F.fourier_features(x, freq, scale), x)
    assert torch.get_rng_state().equal(state)
    assert (len(gpu.trials), gpu.launches) == (1, 1)
    expected = CASES["features"].plain(x=x, freq=freq, scale=scale)
    assert_close(found, expected.bfloat16() if tool == "autocast" else expected)


def test_tracing_tries_nothing_and_an_exported_program_does_when_it_runs(gpu):
    layer, x = genfast.nn.FourierFeatures(3, 7), torch.randn(5, 3)
    with FakeTensorMode():
        F.fourier_features(torch.ones(5, 3), torch.ones(7, 3), 1.0)
    program = torch.export.export(layer, (x,)).module()
    assert not gpu.trials
    gpu.plant("features", lambda o, norm, out: _scaled(out))
    with _told_once("for features"):
        assert_close(program(x), CASES["features"].plain(x=x, freq=layer.freq, scale=layer.scale))


def test_threads_share_one_trial(gpu):
    gpu.plant("features", lambda o, norm, out: _scaled(out))
    x = torch.ones(2, 3)
    with _told_once("for features"), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: F.fourier_features(x, x, 1.0), range(4)))
    assert (len(gpu.trials), gpu.launches) == (1, 0)


def test_a_first_use_after_the_main_thread_has_ended(gpu, monkeypatch):
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)
    assert gpu.runs_rightly("features")


def test_a_lack_of_memory_is_no_verdict(gpu):
    lacks = [torch.OutOfMemoryError("full")]

    def allocate(*_):
        if lacks:
            raise lacks.pop()

    gpu.plant("prepare", allocate)
    with pytest.raises(torch.OutOfMemoryError):
        gpu.runs_rightly("features")
    assert gpu.runs_rightly("features")


def test_doctor_names_the_wrong_kernels(gpu, monkeypatch):
    monkeypatch.setattr(doctor, "_WIDTHS", (3,))
    monkeypatch.setattr(BACKENDS[gpu.name], "most_dims", {"dense": 32})
    gpu.plant("hinge", lambda o, h: _scaled(h.terms[0]))
    _, (line, passed) = doctor._check(gpu.name, CPU)
    assert ("losses (dense, d = 3, float32): WRONG" in line, passed) == (True, False)


def test_doctor_tries_mixed_precision(gpu, monkeypatch):
    _needs_triton(gpu)
    every = trials.trials_at
    monkeypatch.setattr(trials, "trials_at", lambda *args: every(*args)[:1])
    gpu.plant("prepare", lambda o, center: o.packing.half is torch.float16 and o.half_rows.zero_())
    lines = [line for line, passed in doctor.examine() if not passed]
    assert len(lines) == 2
    assert "float16 products): WRONG" in lines[1]


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("dims", "size", "half"),
    [
        *[(dims, "", None) for dims in (2, 29, 75)],
        (2, "large", None),
        (29, "small", None),
        (75, "small", torch.bfloat16),
    ],
    ids=str,
)
def test_right_kernels_pass_at_the_real_sizes_with_room_to_spare(dims, size, half, full_size):
    backend, steps = BACKENDS[mixed(full_size.name, half) if half else full_size.name], []

    def note_steps(o, s):
        streamed = o.columns if s.kind.owns_rows else len(o.rows)
        tile = backend.kernels.tile_shape(s.kind, o, s.grads.first is not None, s.rank)[1]
        steps.append(streamed / tile / int(s.sums.layout[0]))

    full_size.monkeypatch.setattr("genfast.backends.gpu.sweeps._processors", lambda device: 132)
    full_size.plant("sweep", note_steps)
    for trial in trials.trials_at(backend, CPU, dims, False, half):
        # Each family rounds in the same way, and emulation is slow.
        is_sampled = not half or trial.family in ("sums", "harmonics")
        if is_sampled and trial.groups == size and (trial.kind == "dense" or dims == 75):
            assert trials.largest_error(backend.for_trial(), CPU, trial) < trial.tolerance / 5
    assert not steps or max(steps) > 1, "no program looped over tiles"


@has_triton
def test_a_trial_launches_the_very_binaries_that_the_calls_do():
    assert run(sys.executable, "-m", "tests.backends.gpu.tried_binaries") == ""
