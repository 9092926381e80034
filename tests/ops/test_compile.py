import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import genfast
from genfast import functional as F
from genfast.backends import BACKENDS
from tests.support.accuracy import evaluate
from tests.support.formulas import CASES, each_case, make_inputs
from tests.support.worked_examples import worked_example

# tests/nn compiles the layers in every run.
pytestmark = pytest.mark.kernels


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    # A cached graph is found by the forward pass alone, and would hide a change to the backward.
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield


@each_case()
@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_every_operation_is_one_graph(case, backend):
    inputs = case.inputs(make_inputs(20, 3, 10))
    compiled = torch.compile(case.ours, fullgraph=True, backend="aot_eager")
    with genfast.backend(backend):
        assert_close(evaluate(compiled, inputs), evaluate(case.ours, inputs))


@pytest.mark.slow
def test_worked_example_through_inductor():
    inputs, expected = worked_example()
    loss = torch.compile(F.ball_hinge_loss, fullgraph=True)(
        **{key: value.requires_grad_() for key, value in inputs.items()}
    )
    loss.backward()
    assert loss.item() == pytest.approx(0.5, abs=1e-6)
    assert_close({key: value.grad for key, value in inputs.items()}, expected)


@each_case("features", "generator")
def test_some_gradients_through_inductor(case):
    inputs = case.inputs(make_inputs(20, 3, 10))
    compiled = torch.compile(case.ours, fullgraph=True)
    assert_close(evaluate(compiled, inputs, ["x"]), evaluate(case.ours, inputs, ["x"]))


@each_case("features", "hinge", "generator", "mmd")
def test_changing_batch_size_does_not_recompile(case):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(case.ours, fullgraph=True, dynamic=True, backend=counter)
    compilations = []
    for rows in 17, 64, 200, 33:
        inputs = case.inputs(make_inputs(rows, 3, 11))
        assert_close(evaluate(compiled, inputs), evaluate(case.ours, inputs))
        compilations.append(counter.frame_count)
    assert compilations[-1] == compilations[0]


def test_compiled_code_follows_the_choice_of_back_end(monkeypatch):
    case, calls = CASES["features"], []
    original = BACKENDS["reference"].features
    monkeypatch.setattr(
        BACKENDS["reference"], "features", lambda *a: calls.append(1) or original(*a)
    )
    inputs = case.inputs(make_inputs(20, 3, 10))
    compiled = torch.compile(case.ours, fullgraph=True, backend="aot_eager")
    compiled(**inputs)
    assert len(calls) == 0
    with genfast.backend("reference"):
        compiled(**inputs)
    assert len(calls) == 1


def test_compiled_code_reads_the_environment(monkeypatch):
    monkeypatch.setenv("GENFAST_BACKEND", "reference")
    monkeypatch.setattr(BACKENDS["cpu"], "features", None)
    case = CASES["features"]
    inputs = case.inputs(make_inputs(20, 3, 10))
    compiled = torch.compile(case.ours, fullgraph=True, backend="aot_eager")
    assert_close(compiled(**inputs), case.plain(**inputs))


@pytest.mark.parametrize("transform", ["grad", "vmap", "jvp"])
def test_transforms_inside_compiled_code(transform):
    inputs, _ = worked_example()
    x = inputs.pop("x")

    def loss(x):
        return F.ball_hinge_loss(x, **inputs)

    function = {
        "grad": lambda x: torch.func.grad(loss)(x),
        "vmap": lambda x: torch.vmap(loss)(x),
        "jvp": lambda x: torch.func.jvp(loss, (x,), (torch.ones_like(x),)),
    }[transform]
    assert_close(torch.compile(function, fullgraph=True, backend="aot_eager")(x), function(x))


@each_case()
def test_meta_tensors(case):
    inputs = case.inputs(make_inputs(20, 3, 10))
    result = case.ours(**{key: value.to("meta") for key, value in inputs.items()})
    assert (result.shape, result.is_meta) == (case.plain(**inputs).shape, True)


@pytest.mark.parametrize("straight_through", [False, True])
def test_signs_are_one_graph_for_every_batch_size(straight_through):
    layer = genfast.nn.SignProjection(3, 11, straight_through=straight_through)
    stack = torch.randn(2, 9, 14)

    def model(x):
        return layer(x), F.sign_projection(layer(x), stack, packed=True)

    def results(function, x):
        wide, bits = function(x)
        return wide, bits, torch.autograd.grad(wide.square().sum(), x)

    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counter)
    for rows in 17, 64, 200:
        x = torch.randn(rows, 3, requires_grad=True)
        assert_close(results(compiled, x), results(model, x))
    assert counter.frame_count == 1


@pytest.mark.parametrize("transform", ["grad", "vmap", "jvp"])
def test_transforms_of_signs_inside_compiled_code(transform):
    layer, x = genfast.nn.SignProjection(3, 11, straight_through=True), torch.randn(5, 3)
    function = {
        "grad": lambda x: torch.func.grad(lambda x: layer(x).square().sum())(x),
        "vmap": lambda x: torch.vmap(layer)(x),
        "jvp": lambda x: torch.func.jvp(layer, (x,), (torch.ones_like(x),)),
    }[transform]
    assert_close(torch.compile(function, fullgraph=True, backend="aot_eager")(x), function(x))


@pytest.mark.parametrize("form", ["signs", "packed", "appended"])
def test_opcheck_of_signs(form):
    arguments = torch.randn(1, 5, 3), torch.randn(2, 9, 3), torch.randn(2, 9), form, "cpu"
    outcomes = torch.library.opcheck(torch.ops.genfast.sign_projection.default, arguments)
    assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ["sign_projection", "straight_through_signs"])
def test_opcheck_of_the_signs_gradients(name):
    leaves = [torch.randn(shape, requires_grad=True) for shape in ((5, 3), (9, 3), (9,))]
    op = getattr(torch.ops.genfast, name).default
    assert set(torch.library.opcheck(op, (*leaves, "appended", "cpu")).values()) == {"SUCCESS"}
