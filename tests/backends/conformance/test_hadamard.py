"""Every operation with HadamardFrequencies, against the formulas on the equal matrix."""

import dataclasses
import math

import pytest
import torch
from torch.testing import assert_close

from genfast import HadamardFrequencies
from genfast import functional as F
from tests.support import formulas
from tests.support.accuracy import assert_accurate, error, evaluate
from tests.support.formulas import CASES, each_case, make_inputs

one_of_each_kernel = each_case("cosines", "dot_3", "mean", "distance", "generator")


@pytest.fixture
def structured(target):
    """From a case and a shape, the case on Hadamard frequencies and its inputs."""
    if target.backend == "cuda":
        pytest.skip("no Hadamard kernels")

    def make(case, rows, dims, frequencies, dtype=torch.float32, **options):
        where = {"dtype": dtype, "device": target.device}
        freq = HadamardFrequencies(dims, frequencies, seed=dims, **where)
        pool = make_inputs(rows, dims, frequencies, freq=formulas.dense(freq), **where, **options)
        case = dataclasses.replace(case, hadamard=freq)
        return case, case.inputs(pool)

    return make


@each_case()
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("shape", [(70, 3, 130), (37, 200, 403)], ids=str)
def test_values_and_gradients(case, shape, dtype, structured, target):
    assert_accurate(*structured(case, *shape, dtype))
    assert target.ran == {target.backend}


@each_case("features", "generator")
@pytest.mark.parametrize(
    "shape",
    [(9, 2, 3), (5, 64, 64), (9, 65, 5), (9, 512, 1025), (20, 784, 2100), (3, 1030, 200)],
    ids=str,
)
def test_each_size_of_block(case, shape, structured):
    assert_accurate(*structured(case, *shape))


@each_case("cosines", "hinge", "generator")
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(1500, 40, 100), (40, 40, 9000)], ids=str)
def test_many_rows_or_many_blocks(case, shape, threads, structured, target):
    if target.emulated and threads > 1:
        pytest.skip("has no threads")
    torch.set_num_threads(threads)
    shape = [min(size, 600) if target.emulated else size for size in shape]
    assert_accurate(*structured(case, *shape))


@each_case("hinge", "generator")
@pytest.mark.parametrize("outside", [0, 1])
def test_no_rows_or_all_outside(case, outside, structured):
    assert_accurate(*structured(case, 50, 97, 211, outside=outside))


@one_of_each_kernel
def test_each_gradient_alone(case, structured):
    case, inputs = structured(case, 11, 5, 60)
    for wanted in [[], *([name] for name in inputs)]:
        assert_accurate(case, inputs, wanted)


@each_case("features", "generator")
def test_half_precision_is_rounded_once(case, structured):
    case, inputs = structured(case, 20, 5, 40, torch.bfloat16)
    exact = evaluate(case.plain, inputs, dtype=torch.float64)
    for key, value in evaluate(case.ours, inputs).items():
        assert error(value, exact[key]) <= torch.finfo(value.dtype).eps, key


@each_case("features", "distance", "hinge_none")
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_bad_row_spoils_only_itself(case, bad, structured):
    case, inputs = structured(case, 6, 70, 150, outside=1)
    expected = case.ours(**inputs)
    inputs["x"][2, 69], expected[2] = bad, math.nan
    assert_close(case.ours(**inputs), expected, equal_nan=True)


def test_large_phases_stay_on_the_unit_circle(structured):
    case, inputs = structured(CASES["features"], 6, 70, 150)
    inputs["x"][3] *= 1e12
    assert_close(case.ours(**inputs).norm(dim=1), torch.ones_like(inputs["x"][:, 0]))


@each_case("features", "cosines", "dot_3", "hinge_sum")
def test_no_rows(case, structured):
    case, inputs = structured(case, 4, 3, 70)
    inputs["x"] = inputs["x"][:0]
    assert_close(evaluate(case.ours, inputs), evaluate(case.plain, inputs))


def test_the_same_bits_on_every_run(structured):
    case, inputs = structured(CASES["generator"], 130, 20, 200)
    assert_close(evaluate(case.ours, inputs), evaluate(case.ours, inputs), rtol=0, atol=0)


@pytest.mark.reaches_reference
@each_case("features", "generator")
def test_transforms_and_higher_derivatives(case, structured):
    case, inputs = structured(case, 4, 3, 70)
    x = inputs.pop("x")

    def derivatives(function):
        def loss(x):
            return function(x=x, **inputs).sin().sum()

        gradient = torch.func.grad(loss)
        return [
            torch.vmap(gradient)(torch.stack([x, 2 * x])),
            torch.func.jvp(loss, (x,), (x,)),
            torch.func.grad(lambda x: gradient(x).square().sum())(x),
        ]

    assert_close(
        derivatives(case.ours), derivatives(case.plain), rtol=1e-3, atol=1e-4, check_dtype=False
    )


@pytest.mark.needs_no_kernel
def test_a_wrong_width_is_named(structured, device):
    with pytest.raises(ValueError, match=r"x must have shape \(..., 5\)"):
        F.mean_embedding(
            torch.ones(2, 6, device=device), HadamardFrequencies(5, 9, device=device), 1
        )
