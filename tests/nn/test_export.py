"""Layers as recorded programs, which must hold for other numbers of rows."""

import contextlib
import io

import pytest
import torch
from torch.testing import assert_close

import genfast
from genfast import functional as F
from tests.support.formulas import CASES, make_inputs
from tests.support.layers import AllLayers, inputs, values_and_gradients, with_signs

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning:genfast"
)
_ANY_ROWS = [{0: torch.export.Dim.DYNAMIC}]


class _Functions(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = make_inputs(6, 3, 10)

    def forward(self, x):
        pool = self.pool | {"x": x, "weights": x[:, 0].exp(), "values": x[:, :2]}
        found = [case.ours(**case.inputs(pool)) for case in CASES.values()]
        stack = torch.stack([pool["freq"], -pool["freq"]])
        signs = [F.sign_projection(x, stack, packed=packed) for packed in (False, True)]
        return *found, *signs, F.sign_projection(x.expand(2, 2, -1, -1), stack)


class _Everything(torch.nn.Module):
    """The layers get two leading dimensions, and the functions one."""

    def __init__(self):
        super().__init__()
        self.layers, self.functions = AllLayers(), _Functions()

    def forward(self, x):
        return *self.layers(torch.stack([x, -x], 1)), *self.functions(x)


def _assert_close(found, expected):
    assert_close(tuple(found), tuple(expected), rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("dynamo", [True, False], ids=["export", "legacy"])
def test_onnx(dynamo, tmp_path):
    onnx, onnxruntime = map(pytest.importorskip, ("onnx", "onnxruntime"))
    model, file = _Everything().eval(), tmp_path / "model.onnx"
    rows = {"dynamic_shapes": _ANY_ROWS} if dynamo else {"dynamic_axes": {"x": {0: "rows"}}}
    torch.onnx.export(model, (torch.randn(6, 3),), file, input_names=["x"], dynamo=dynamo, **rows)
    assert {node.domain for node in onnx.load(file).graph.node} == {""}
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    for x in torch.randn(6, 3), torch.randn(37, 3):
        _assert_close(map(torch.from_numpy, session.run(None, {"x": x.numpy()})), model(x))


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict):
    model, x = AllLayers(), torch.randn(37, 3)
    program = torch.export.export(
        model, (torch.randn(6, 3),), dynamic_shapes=_ANY_ROWS, strict=strict
    )
    assert "genfast.feature_dot" in str(program.graph)
    torch.export.save(program, file := io.BytesIO())
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    parameters = [loaded.get_parameter(name) for name, _ in model.named_parameters()]
    _assert_close(
        values_and_gradients(loaded, x, parameters),
        values_and_gradients(model, x, model.parameters()),
    )


def test_jit_trace():
    model, x = _Everything(), torch.randn(37, 3)
    torch.jit.save(torch.jit.trace(model, torch.randn(6, 3)), file := io.BytesIO())
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    assert "genfast::" not in str(loaded.inlined_graph)
    _assert_close(
        values_and_gradients(loaded, x, loaded.parameters()),
        values_and_gradients(model, x, model.parameters()),
    )


@with_signs
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_a_trace_keeps_the_type_and_is_right_or_refuses_further_dimensions(make, dtype):
    layer = make(dtype=dtype)
    stacks = inputs(layer, dtype)
    traced = torch.jit.trace(layer, rows := tuple(x[0] for x in stacks))
    assert_close(traced(*rows), layer(*rows))
    with contextlib.suppress(RuntimeError):
        assert_close(traced(*stacks), layer(*stacks))


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_functionalize(backend):
    model, x = _Everything(), torch.randn(6, 3)
    functionalize, grad = torch.func.functionalize, torch.func.grad

    def total(x):
        return sum(out.sin().sum() for out in model(x))

    with genfast.backend(backend):
        _assert_close(
            values_and_gradients(functionalize(model), x, model.parameters()),
            values_and_gradients(model, x, model.parameters()),
        )
        nested = grad(functionalize(total))(x), functionalize(grad(total))(x)
        assert_close(nested, (grad(total)(x),) * 2, rtol=1e-4, atol=1e-4)
