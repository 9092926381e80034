import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

import genfast
from genfast import functional as F
from genfast.functional import _losses
from genfast.ops.features import FEATURES
from genfast.ops.sums import FEATURE_DOT, FEATURE_SUM
from tests.support.formulas import each_case, make_inputs
from tests.support.worked_examples import unit_circle, worked_example


def _positional(case, target):
    inputs = case.inputs(make_inputs(4, 2, 3, dtype=target.dtype, device=target.device))

    def wrap(function):
        return lambda *values: function(**dict(zip(inputs, values, strict=True)))

    return wrap(case.ours), wrap(case.plain), tuple(inputs.values())


def _tolerance(target):
    """Results reach 100 and more beside entries near 0. Torch promotes the oracle's tangents."""
    in_float32 = {"rtol": 1e-4, "atol": 1e-3, "check_dtype": False}
    return in_float32 if target.dtype == torch.float32 else {}


def _leaves(values):
    return [v.clone().requires_grad_() for v in values]


def test_worked_example_backward_twice(device):
    inputs, expected = worked_example(device)
    before = {k: v.clone() for k, v in inputs.items()}
    loss = F.ball_hinge_loss(**{k: v.requires_grad_() for k, v in inputs.items()})
    assert loss.item() == pytest.approx(0.5, abs=1e-6)
    incoming = torch.tensor(3.0, device=device)
    for _ in range(2):
        loss.backward(incoming, retain_graph=True)
    assert_close({k: v.grad for k, v in inputs.items()}, {k: 6 * v for k, v in expected.items()})
    assert_close(inputs, before, rtol=0, atol=0)
    assert incoming.item() == 3


@each_case()
def test_nothing_given_is_changed(case, target):
    ours, _, values = _positional(case, target)
    leaves = _leaves(values)
    result = ours(*leaves)
    incoming = torch.full_like(result, 2)
    first = torch.autograd.grad(result, leaves, incoming, retain_graph=True)
    assert_close(torch.autograd.grad(result, leaves, incoming), first, rtol=0, atol=0)
    assert_close(leaves, list(values), rtol=0, atol=0)
    assert (incoming == 2).all()


@pytest.mark.float64
@each_case()
def test_gradcheck(case, target):
    ours, _, values = _positional(case, target)
    assert torch.autograd.gradcheck(ours, _leaves(values), check_batched_grad=True, fast_mode=True)


@pytest.mark.reaches_reference
@pytest.mark.float64
@each_case()
def test_second_and_forward_mode_derivatives(case, target):
    ours, _, values = _positional(case, target)
    leaves = _leaves(values)
    assert torch.autograd.gradcheck(ours, leaves, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(ours, leaves, check_fwd_over_rev=True, fast_mode=True)


def test_second_and_third_derivative_of_the_features(device):
    x = torch.zeros(1, 1, device=device, requires_grad=True)
    derivatives = [F.fourier_features(x, **unit_circle(device)).sum()]
    for _ in range(3):
        derivatives += torch.autograd.grad(derivatives[-1], x, create_graph=True)
    assert [d.item() for d in derivatives] == pytest.approx([1, 1, -1, -1])


@each_case()
def test_reverse_mode_transforms_stay_on_the_kernels(case, target):
    ours, plain, values = _positional(case, target)
    everything = tuple(range(len(values)))
    batch = torch.stack([values[0], values[0] + 0.3, -values[0]], 1)
    rows_only = (1, *[None] * (len(values) - 1))

    def transformed(f):
        def total(*args):
            return f(*args).square().sum()

        def total_over_batch(*args):
            return torch.vmap(total, rows_only)(*args).sum()

        return [
            torch.func.grad(total, everything)(*values),
            torch.func.jacrev(f, everything)(*values),
            torch.vmap(f, rows_only)(batch, *values[1:]),
            torch.vmap(f)(*(torch.stack([v, 0.9 * v]) for v in values)),
            torch.vmap(torch.func.grad(total, everything), rows_only)(batch, *values[1:]),
            torch.func.grad(total_over_batch, everything)(batch, *values[1:]),
            torch.autograd.grad(
                total_over_batch(*(leaves := _leaves([batch, *values[1:]]))), leaves
            ),
        ]

    assert_close(transformed(ours), transformed(plain), **_tolerance(target))
    assert target.ran == {target.backend}


@pytest.mark.reaches_reference
@each_case()
def test_nested_transforms(case, target):
    ours, plain, values = _positional(case, target)
    jacfwd, jacrev = torch.func.jacfwd, torch.func.jacrev

    def transformed(f):
        def total(*args):
            return f(*args).square().sum()

        nestings = [(a, b) for a in (jacfwd, jacrev) for b in (jacfwd, jacrev)]
        return [
            torch.func.jvp(f, values, tuple(v.cos() for v in values)),
            *(outer(inner(total, 0), (0, 1, 2))(*values) for outer, inner in nestings),
            torch.autograd.functional.hessian(total, values, vectorize=True),
            torch.autograd.grad(
                torch.autograd.functional.jacobian(
                    lambda x: f(x, *values[1:]), x := _leaves(values)[0], True, vectorize=True
                )
                .square()
                .sum(),
                x,
            ),
        ]

    assert_close(transformed(ours), transformed(plain), **_tolerance(target))


@pytest.mark.reaches_reference
def test_worked_example_under_transforms(device):
    inputs, expected = worked_example(device)

    def loss(inputs):
        return F.ball_hinge_loss(**inputs)

    assert_close(torch.func.grad(loss)(inputs), expected)
    assert torch.vmap(loss)({k: v.expand(2, *v.shape) for k, v in inputs.items()}).tolist() == (
        pytest.approx([0.5, 0.5], abs=1e-6)
    )
    _, slope = torch.func.jvp(
        loss, (inputs,), ({k: torch.ones_like(v) for k, v in inputs.items()},)
    )
    assert_close(slope, sum(g.sum() for g in expected.values()))


@pytest.mark.reaches_reference
def test_tangent_on_the_incoming_gradient_alone(device):
    inputs, expected = worked_example(device)
    loss = F.ball_hinge_loss(**{**inputs, "x": inputs["x"].requires_grad_()})
    with forward_ad.dual_level():
        incoming = forward_ad.make_dual(torch.ones_like(loss), torch.full_like(loss, 2))
        (grad,) = torch.autograd.grad(loss, inputs["x"], incoming)
        assert_close(forward_ad.unpack_dual(grad).tangent, 2 * expected["x"])


def test_backward_uses_the_back_end_of_forward(target):
    x = torch.randn(5, 1, device=target.device, requires_grad=True)
    features = F.fourier_features(x, **unit_circle(target.device))
    target.ran.clear()
    with genfast.backend("cpu" if target.backend == "reference" else "reference"):
        features.sum().backward()
    assert target.ran == {target.backend}


def test_changing_an_input_before_backward_raises(device):
    x = torch.randn(5, 1, device=device, requires_grad=True).clone()
    features = F.fourier_features(x, **unit_circle(device))
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        features.sum().backward()


def test_terms_and_a_learned_hinge_weight(target):
    pool = make_inputs(20, 2, 10, dtype=target.dtype, device=target.device)
    ball = [pool[key].requires_grad_() for key in ("x", "freq", "scale", "center", "radius_sq")]
    learned = torch.tensor(0.25, dtype=target.dtype, device=target.device, requires_grad=True)
    grads = []
    for weight in 0.25, learned:
        loss, hinge, matching = F.generator_loss(
            *ball, target=pool["target"], hinge_weight=weight, return_terms=True
        )
        assert_close(hinge, F.ball_hinge_loss(*ball))
        assert_close(loss, 0.25 * hinge + matching)
        assert not hinge.requires_grad
        assert not matching.requires_grad
        grads.append(torch.autograd.grad(loss, ball, retain_graph=True))
    assert_close(*grads)
    assert_close(torch.autograd.grad(loss, learned)[0], hinge)


@pytest.mark.parametrize(
    ("op", "keys", "options"),
    [
        (FEATURES, [None], [torch.float32]),
        (FEATURES, ["offsets"], [torch.float16]),
        (FEATURE_DOT, ["narrow"], []),
        (FEATURE_SUM, ["x"], []),
        (_losses.BALL_DISTANCE_SQ, ["center"], []),
        (_losses.ENCLOSING_LOSS, ["center", "radius_sq", None], [1.0, False, False]),
        (_losses.ENCLOSING_LOSS, ["center", "radius_sq", "target"], [0.5, True, True]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_opcheck(op, keys, options, target):
    pool = make_inputs(5, 2, 4, device=target.device)
    tensors = [key and pool[key].clone() for key in ["x", "freq", "scale", *keys]]
    settings = [*options, [t is not None for t in tensors], target.backend]
    result = op.forward_op(*tensors, *settings)
    result = result if op.results == 1 else result[0]
    reports = [torch.library.opcheck(op.backward_op, (result, *tensors, *settings))]
    leaves = [t if t is None else t.requires_grad_() for t in tensors]
    reports.append(torch.library.opcheck(op.forward_op, (*leaves, *settings)))
    assert {outcome for report in reports for outcome in report.values()} == {"SUCCESS"}


@each_case("features", "generator")
def test_compiled_as_one_graph(case, target):
    ours, _, values = _positional(case, target)
    torch.compiler.reset()
    results = []
    for function in ours, torch.compile(ours, fullgraph=True, backend="aot_eager"):
        leaves = _leaves(values)
        result = function(*leaves)
        results.append([result, *torch.autograd.grad(result.sum(), leaves)])
    assert_close(*results)
