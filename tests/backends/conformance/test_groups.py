"""Groups of rows, and batches of frequencies and weights."""

import pytest
import torch
from torch.testing import assert_close

from genfast import HadamardFrequencies
from genfast import functional as F
from genfast.backends import BACKENDS
from tests.support import formulas
from tests.support.accuracy import evaluate
from tests.support.groups import CASES, assert_accurate, each_grouped_case, make_groups

# G, N, d and D: on both sides of a vector's lanes, a panel's rows and a block's frequencies.
SIZES = [(1, 2, 1, 1), (3, 70, 5, 67), (19, 7, 3, 50), (9, 16, 49, 97)]
LARGER = [(33, 63, 17, 20), (2, 700, 6, 401), (5, 131, 70, 300), (70, 2, 130, 5)]


@each_grouped_case()
@pytest.mark.parametrize("size", SIZES + LARGER, ids=str)
def test_accuracy(case, size, target):
    if target.emulated and size in LARGER:
        pytest.skip("too slow when emulated")
    groups, rows, dims, count = size
    pool = make_groups(groups, rows, target.dims(dims), count, device=target.device)
    assert_accurate(case, case.inputs(pool))


@each_grouped_case()
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_each_gradient_alone(case, dtype, device):
    inputs = case.inputs(make_groups(9, 6, 3, 50, dtype=dtype, device=device))
    for wanted in [], *([name] for name in inputs):
        assert_accurate(case, inputs, wanted)


@each_grouped_case("matching", "matching_own_freq", "mmd")
@pytest.mark.parametrize("size", [*SIZES, (2, 150, 70, 100)], ids=str)
def test_a_loss_and_its_gradients_take_one_call(case, size, target, monkeypatch):
    groups, rows, dims, count = size
    inputs = case.inputs(make_groups(groups, rows, target.dims(dims), count, device=target.device))
    assert_accurate(case, inputs, list(inputs.keys() - {"freq", "scale"}))
    losses = case.ours(**inputs | {"x": inputs["x"].requires_grad_()})
    for kernel in "contract", "matching_loss":
        monkeypatch.setattr(BACKENDS[target.backend], kernel, None)
    assert torch.autograd.grad(losses.sum(), inputs["x"])[0].any()


@each_grouped_case("dot_own_x", "dot_own_freq")
@pytest.mark.parametrize("size", [(3, 90, 6, 50), (40, 7, 3, 20)], ids=str)
def test_one_output_has_its_slopes_from_the_forward_pass(case, size, target, monkeypatch):
    if target.backend != "cpu":
        pytest.skip("only the cpu back end keeps them")
    inputs = case.inputs(make_groups(*size))
    assert_accurate(case, inputs, ["x"])
    total = case.ours(**inputs | {"x": inputs["x"].requires_grad_()}).square().sum()
    with monkeypatch.context() as patch:
        patch.setattr(BACKENDS["cpu"], "contract", None)
        first = torch.autograd.grad(total, inputs["x"], retain_graph=True)
    assert_close(torch.autograd.grad(total, inputs["x"]), first, rtol=0, atol=0)


@each_grouped_case("dot_3", "dot_19", "sum_2", "dot_own_x")
@pytest.mark.parametrize("phases", [100, 600, 10_000])
def test_in_blocks(case, phases, target, monkeypatch):
    monkeypatch.setattr(BACKENDS[target.backend], "prefers_blocks", lambda *_: True)
    monkeypatch.setattr("genfast.backends.blocks.phases", lambda _: phases)
    assert_accurate(case, case.inputs(make_groups(5, 9, 3, 30, device=target.device)))


@pytest.mark.parametrize(("groups", "rows"), [(2, 70), (9, 5)])
@each_grouped_case("dot_own_x", "mean", "matching")
def test_hadamard_frequencies(case, groups, rows, target):
    if target.backend == "cuda":
        pytest.skip("no Hadamard kernels")
    hadamard = HadamardFrequencies(5, 70, seed=0).to(target.device)
    inputs = case.inputs(make_groups(groups, rows, 5, 70, device=target.device))
    dense = formulas.dense(hadamard).to(inputs.pop("freq"))
    wanted = list(inputs.keys() - {"scale"})
    found = evaluate(lambda **given: case.ours(**given, freq=hadamard), inputs, wanted)
    expected = evaluate(lambda **given: case.plain(**given, freq=dense), inputs, wanted)
    assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.needs_no_kernel
@each_grouped_case("features", "cosines", "dot_own_x", "dot_19", "sum_2", "mean", "harmonics")
@pytest.mark.parametrize(("groups", "rows"), [(0, 4), (9, 0)])
def test_no_groups_or_no_rows(case, groups, rows, device):
    inputs = case.inputs(make_groups(groups, rows, 3, 5, device=device))
    assert_close(evaluate(case.ours, inputs), evaluate(case.plain, inputs), equal_nan=True)


@each_grouped_case("dot_own_x", "mean", "matching", "harmonics")
@pytest.mark.parametrize("spoiled", [0, 10])
def test_nan_spoils_only_its_own_group(case, spoiled, device):
    inputs = case.inputs(make_groups(11, 5, 3, 9, device=device))
    inputs["x"][spoiled, 2, 1] = torch.nan
    found, expected = (evaluate(f, inputs, ["x"]) for f in (case.ours, case.plain))
    assert_close(found, expected, equal_nan=True, rtol=1e-4, atol=1e-4)


@pytest.mark.reaches_reference
@each_grouped_case()
def test_transforms(case, target):
    inputs = case.inputs(make_groups(2, 3, 2, 4, dtype=target.dtype, device=target.device))
    values, everything = tuple(inputs.values()), tuple(range(len(inputs)))
    rows_only = (1, *[None] * (len(values) - 1))
    batch = torch.stack([values[0], values[0] + 0.3, -values[0]], 1)

    def total_of(function):
        return lambda *args: function(**dict(zip(inputs, args, strict=True))).square().sum()

    def in_reverse_mode(total):
        def of_x(x):
            return total(x, *values[1:])

        def curvature(*args):
            return sum(g.square().sum() for g in torch.func.grad(total, everything)(*args))

        return [
            torch.vmap(total)(*(torch.stack([v, 0.9 * v]) for v in values)),
            torch.vmap(torch.func.grad(total, everything), rows_only)(batch, *values[1:]),
            torch.vmap(torch.func.grad(of_x), 1)(batch),
            torch.func.jacrev(torch.func.grad(of_x))(values[0]),
            torch.func.grad(curvature, everything)(*values),
        ]

    loose = {"rtol": 1e-3, "atol": 1e-3, "check_dtype": False} if target.is_gpu_code else {}
    ours, plain = total_of(case.ours), total_of(case.plain)
    assert_close(in_reverse_mode(ours), in_reverse_mode(plain), **loose)
    assert target.ran == {target.backend}
    assert_close(*(torch.func.jvp(f, values, values) for f in (ours, plain)), **loose)


@each_grouped_case("cosines", "dot_3", "matching", "mmd", "harmonics")
def test_compiled_as_one_graph(case, device):
    inputs = case.inputs(make_groups(3, 4, 2, 5, device=device))
    torch.compiler.reset()
    compiled = torch.compile(case.ours, fullgraph=True, backend="aot_eager")
    assert_close(evaluate(compiled, inputs, ["x"]), evaluate(case.ours, inputs, ["x"]))


@pytest.mark.parametrize("name", ["features", "dot_3", "mean", "distance", "generator", "mmd"])
@pytest.mark.parametrize("mapped", ["x", "freq", "scale"])
def test_the_calls_of_vmap_do_not_grow_with_the_batch(name, mapped, target, monkeypatch):
    case, backend, calls = formulas.CASES[name], BACKENDS[target.backend], []
    inputs = case.inputs(formulas.make_inputs(4, 2, 3, device=target.device))

    def counted(kernel):
        return lambda *args: calls.append(1) or kernel(*args)

    for kernel in "features", "features_backward", "contract", "ball_distance_sq", "enclosing_loss":
        monkeypatch.setattr(backend, kernel, counted(getattr(backend, kernel)))

    def count(size):
        calls.clear()
        each = torch.func.grad(lambda value: case.ours(**inputs | {mapped: value}).sum())
        torch.vmap(each)(torch.stack([inputs[mapped]] * size))
        return len(calls)

    assert count(2) == count(7) > 0


def test_a_group_has_the_result_that_it_has_alone(device):
    inputs = CASES["mmd"].inputs(make_groups(9, 8, 3, 20, device=device))
    x, y, freq, scale = (inputs[key] for key in ("x", "y", "freq", "scale"))
    for unbiased in True, False:
        alone = [F.mmd_loss(x[g], y[g], freq, scale, unbiased=unbiased) for g in range(len(x))]
        assert_close(F.mmd_loss(x, y, freq, scale, unbiased=unbiased, dim=-2), torch.stack(alone))
