"""A call that is like an earlier one skips that one's checks, and must lose nothing by it."""

import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import genfast
from genfast import HadamardFrequencies
from genfast import functional as F
from genfast.backends import BACKENDS
from genfast.ops.validation import signature
from tests.support.accuracy import evaluate
from tests.support.formulas import CASES, each_case, make_inputs


class _Watch(TorchDispatchMode):
    """Records torch's operators. Under any such mode, calls take the dispatcher's way."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(func)
        return func(*args, **kwargs or {})


@each_case()
@pytest.mark.parametrize("scale", [1.5, torch.tensor(1.5), torch.tensor([1.5])], ids=str)
def test_both_ways_give_the_same_bits(case, scale):
    inputs = case.inputs(make_inputs(6, 3, 5)) | {"scale": scale}
    for key in {"x", "values", "weights"} & inputs.keys():
        inputs[key] = inputs[key].unflatten(0, (2, 3))
    numbers = {"scale": inputs.pop("scale")} if isinstance(scale, float) else {}
    with _Watch():
        expected = evaluate(lambda **given: case.ours(**given, **numbers), inputs)
    found = evaluate(lambda **given: case.ours(**given, **numbers), inputs)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("function", [F.cosine_features, F.sign_projection])
def test_new_values_and_lost_storage_are_noticed(function):
    x, freq, offsets = torch.randn(4, 3), torch.randn(9, 3), torch.randn(9)
    given = [x, freq, *[torch.tensor(2.0)] * (function is F.cosine_features), offsets]
    for place, tensor in enumerate(given):
        before = function(*given)
        tensor.data.neg_()
        assert not torch.equal(function(*given), before)
        # The view has the same shape and strides, and its storage is as large as it is.
        view = torch.ones(1 + tensor.numel())[1:].view(tensor.shape)
        function(*given[:place], view, *given[place + 1 :])
        view.untyped_storage().resize_(view.nbytes)
        with pytest.raises(RuntimeError, match=r"freed or shrunk|setStorage"):
            function(*given[:place], view, *given[place + 1 :])


def test_a_signature_tells_apart_what_the_checks_do():
    x = torch.ones(4, 3)
    others = [
        x.double(),
        x.half(),
        x.bfloat16(),
        x.int(),
        x.view(3, 4),
        x[None],
        x.T.contiguous().T,
    ]
    found = [signature([t]) for t in (x, *others, x.clone().requires_grad_(), 1.0, None)]
    assert len(set(found) - {None}) == len(found)
    assert signature([x]) == signature([torch.zeros(9, 3)[2:6]])


def test_a_tensor_whose_numbers_are_not_in_its_storage_has_no_signature():
    x, short = torch.ones(4, 3), torch.ones(4, 6)[:, ::2]
    short.untyped_storage().resize_(4 * 22)
    wrapped = []
    torch.func.grad(lambda t: wrapped.append(t) or t.sum())(x)
    lazy = torch._neg_view(x), torch._efficientzerotensor(4, 3)
    for t in (*lazy, short, x.to("meta"), x.to_sparse(), x[:0], x.numpy(), *wrapped):
        assert signature([x, t]) is None


def test_a_function_mode_sees_the_custom_op():
    seen = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **kwargs or {})

    given = torch.randn(4, 3), torch.randn(9, 3)
    F.sign_projection(*given)
    with Watch():
        F.sign_projection(*given)
    assert torch.ops.genfast.sign_projection.default in seen


def test_the_back_end_is_chosen_for_every_call(monkeypatch):
    inputs, calls = CASES["features"].inputs(make_inputs(2, 3, 4)), []
    original = BACKENDS["reference"].features
    monkeypatch.setattr(
        BACKENDS["reference"], "features", lambda *a: calls.append(1) or original(*a)
    )
    F.fourier_features(**inputs)
    with genfast.backend("reference"):
        F.fourier_features(**inputs)
    monkeypatch.setenv("GENFAST_BACKEND", "reference")
    F.fourier_features(**inputs)
    assert len(calls) == 2


def test_what_only_an_operator_takes_is_still_refused():
    x, freq, hadamard = torch.ones(2, 3), torch.ones(4, 3), HadamardFrequencies(3, 4)
    F.fourier_features(x, hadamard, torch.ones(3))
    with pytest.raises(ValueError, match="freq must have shape"):
        F.fourier_features(x, hadamard.table, torch.ones(3))
    with pytest.raises(TypeError, match="offsets must be a tensor"):
        F.cosine_features(x, freq, 1.0, None)
    with pytest.raises(TypeError, match="weight must be a tensor"):
        F.feature_dot(x, freq, 1.0, 1.0)
    with pytest.raises(ValueError, match="values must have shape"):
        F.feature_sum(torch.ones(2, 3, 3), freq, 1.0, torch.ones(6))


@each_case("hinge", "generator")
def test_a_loss_scales_all_its_gradients_in_one_operator(case):
    inputs = case.inputs(make_inputs(6, 3, 5))
    loss = case.ours(**{key: value.requires_grad_() for key, value in inputs.items()})
    incoming = torch.tensor(2.0)
    with _Watch() as watch:
        torch.autograd.grad(loss, list(inputs.values()), incoming)
    # The overload for a number would wait for a GPU.
    assert [op for op in watch.seen if not op.is_view] == [torch.ops.aten._foreach_mul.Tensor]


@pytest.mark.parametrize(("function", "size"), [(F.feature_dot, 128), (F.feature_sum, 50)])
def test_a_vector_result_can_be_changed_in_place(function, size):
    x, freq, vector = torch.randn(50, 3), torch.randn(64, 3), torch.randn(size, requires_grad=True)
    (expected,) = torch.autograd.grad((2 * function(x, freq, 1.0, vector)).sum(), vector)
    (found,) = torch.autograd.grad(function(x, freq, 1.0, vector).mul_(2).sum(), vector)
    assert torch.equal(found, expected)


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_result_holds_no_features_after_its_backward_pass(create_graph):
    x = torch.randn(8, 3, requires_grad=True)
    result = F.feature_dot(x, torch.randn(64, 3), 1.0, torch.randn(128, 200))
    features = weakref.ref(*result.grad_fn.kept[0].values())
    torch.autograd.grad(result.sum(), x, create_graph=create_graph)
    assert features() is None
