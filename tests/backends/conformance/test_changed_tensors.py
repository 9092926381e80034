"""Whatever happens to tensors between the passes, the result is right gradients or an error."""

import contextlib
import re
from dataclasses import replace

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from genfast import HadamardFrequencies
from genfast import functional as F
from genfast.nn import FourierFeatures, SignProjection
from tests.support.formulas import CASES, dense, each_case, make_inputs

# Each gives a tensor to stand in another's place.
_REPLACEMENTS = {
    "half": lambda t: t.half(),
    "bfloat16": lambda t: t.bfloat16(),
    "double": lambda t: t.double(),
    "fewer rows": lambda t: t[:1].clone() if t.ndim else t.repeat(2),
    "fewer columns": lambda t: t[..., 1:].clone() if t.ndim else t.repeat(0),
    "more rows": lambda t: torch.cat([t, t]) if t.ndim else t.repeat(3),
    "flat": lambda t: t.flatten().clone(),
    "freed": lambda t: _shrunk(t.clone(), 0),
    "shrunk": lambda t: _shrunk(t.clone(), 0.5),
    "strided and shrunk": lambda t: _shrunk(_strided(t), 0.6),
    "strided": lambda t: _strided(t),
    "copied": lambda t: t.clone(),
}
_HARMLESS = "strided", "copied"
# The last two are autograd's, for a leaf that has taken another shape or type.
_REFUSALS = "should be .* but is|was freed or shrunk|invalid gradient|not have been used"
_HOOKS = _REPLACEMENTS | {"meta": lambda t: t.to("meta"), "integer": lambda t: t.int()}
# These leave part of their work to torch's own operators, which crash on storage that is gone.
_ONE_OPERATOR = "features", "cosines", "dot_3", "sum_2", "distance", "hinge", "generator"


def _shrunk(tensor, share):
    storage = tensor.untyped_storage()
    storage.resize_(int(storage.size() * share))
    return tensor


def _strided(tensor):
    return torch.stack([tensor, tensor], -1)[..., 1]


@st.composite
def _scenarios(draw):
    how = draw(st.sampled_from(["data", "hooks"]))
    change = draw(st.sampled_from(list(_REPLACEMENTS if how == "data" else _HOOKS)))
    is_too_much_for_torch = "freed" in change or "shrunk" in change
    name = draw(st.sampled_from(_ONE_OPERATOR if is_too_much_for_torch else list(CASES)))
    shape = draw(st.tuples(st.integers(2, 70), st.integers(1, 5), st.integers(1, 70)))
    # Which tensors change, in the order of the arguments or of their unpacking.
    chosen = draw(st.just([True] * 16) | st.lists(st.booleans(), min_size=16, max_size=16))
    return name, shape, how, change, chosen, draw(st.booleans()), draw(st.booleans())


def test_right_gradients_or_an_error(target):
    @settings(max_examples=40 if target.emulated else 120, suppress_health_check=list(HealthCheck))
    @given(_scenarios())
    def check(scenario):
        name, shape, how, change, chosen, is_hadamard, create_graph = scenario
        case, freq = CASES[name], None
        if is_hadamard and target.backend != "cuda":
            case = replace(case, hadamard=HadamardFrequencies(*shape[1:], seed=0).to(target.device))
            freq = dense(case.hadamard)
        inputs = case.inputs(make_inputs(*shape, device=target.device, freq=freq))
        leaves = {key: value.clone().requires_grad_() for key, value in inputs.items()}
        exact = {key: value.double().requires_grad_() for key, value in inputs.items()}
        expected = torch.autograd.grad(case.plain(**exact).sum(), list(exact.values()))
        turns = iter(chosen * 4)

        def unpack(tensor):
            return _HOOKS[change](tensor) if next(turns) else tensor

        with (
            saved_tensors_hooks(torch.detach, unpack)
            if how == "hooks"
            else contextlib.nullcontext()
        ):
            result = case.ours(**leaves)
        for leaf in leaves.values() if how == "data" else ():
            if next(turns):
                leaf.data = _REPLACEMENTS[change](leaf.detach())
        try:
            found = torch.autograd.grad(
                result.sum(), list(leaves.values()), create_graph=create_graph
            )
        except RuntimeError as error:
            found = str(error)
        if isinstance(found, str):
            assert change not in _HARMLESS
            # Where torch's own operators take part, they may be the first to refuse.
            assert name not in _ONE_OPERATOR or re.search(_REFUSALS, found), found
            return
        # torch's own operators around ours take half-precision tensors as they come.
        tolerance = 0.02 if name not in _ONE_OPERATOR and change in ("half", "bfloat16") else 1e-3
        for key, grad, right in zip(leaves, found, expected, strict=True):
            assert (grad - right).norm() <= tolerance * right.norm() + 1e-5, key

    check()


@each_case("features", "dot_3", "generator", "mmd")
@pytest.mark.parametrize("tool", ["checkpoint", "reentrant", "offload", "compress", "regather"])
def test_tools_that_put_tensors_back(case, tool, device):
    inputs = case.inputs(make_inputs(9, 3, 11, device=device))
    leaves = [value.clone().requires_grad_() for value in inputs.values()]

    def ours(*values):
        return case.ours(**dict(zip(inputs, values, strict=True)))

    expected = torch.autograd.grad(ours(*leaves).sum(), leaves)
    hooks = saved_tensors_hooks(torch.Tensor.double, torch.Tensor.float)
    with {"offload": save_on_cpu(), "compress": hooks}.get(tool, contextlib.nullcontext()):
        if tool in ("checkpoint", "reentrant"):
            result = checkpoint(ours, *leaves, use_reentrant=tool == "reentrant")
        else:
            result = ours(*leaves)
    for leaf, value in zip(leaves, inputs.values(), strict=True) if tool == "regather" else ():
        _shrunk(leaf, 0).untyped_storage().resize_(value.nbytes)
        leaf.data.copy_(value)
    result.sum().backward()
    assert_close(tuple(leaf.grad for leaf in leaves), expected)


@pytest.mark.parametrize("change", ["double", "half", "half input"])
def test_a_layer_cast_before_backward(change, device):
    layer = FourierFeatures(4, 256, learn_frequencies=True, device=device)
    x = torch.randn(512, 4, device=device)
    (expected,), total = torch.autograd.grad(layer(x).sum(), layer.freq), layer(x).sum()
    if change == "half":
        layer.half()
        assert_close(torch.autograd.grad(total, layer.freq)[0], expected)
        return
    if change == "double":
        layer.double()
    else:
        x.data = x.data.half()
    with pytest.raises(RuntimeError, match=r"should be torch\.float32 .* cast, moved or resized"):
        total.backward()


@pytest.mark.reaches_reference
@each_case()
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.needs_no_kernel
def test_freed_storage_is_refused(case, dtype, device):
    inputs = case.inputs(make_inputs(9, 3, 11, device=device, dtype=dtype))
    for mode in contextlib.nullcontext, torch.autograd.forward_ad.dual_level:
        for name, value in inputs.items():
            with mode(), pytest.raises(RuntimeError, match=r"storage of \w+ was freed|setStorage"):
                case.ours(**inputs | {name: _shrunk(value.clone(), 0)})


@pytest.mark.needs_no_kernel
def test_freed_storage_under_leading_dimensions_and_planes(device):
    given = [torch.randn(*shape, device=device) for shape in ((4, 2, 3), (5, 3), (5,))]
    for place, tensor in enumerate(given):
        freed = _shrunk(tensor.transpose(0, -1).contiguous().transpose(0, -1).clone(), 0)
        x, freq, offsets = *given[:place], freed, *given[place + 1 :]
        with pytest.raises(RuntimeError, match=r"was freed|setStorage"):
            F.cosine_features(x, freq, 1.0, offsets)
        with pytest.raises(RuntimeError, match=r"was freed|setStorage"):
            F.sign_projection(x, freq, offsets)


def test_an_incoming_gradient_with_freed_storage(device):
    x = torch.randn(9, 3, device=device, requires_grad=True)
    for result in F.fourier_features(x, x.detach(), 1.0), SignProjection(3, 5, device=device)(x):
        # Straight to our node, past the views that torch records after it.
        node = result.grad_fn if result._base is None else result._base.grad_fn
        incoming = torch.ones_like(result if result._base is None else result._base)
        with pytest.raises(RuntimeError, match="storage of the incoming gradient"):
            node.apply(_shrunk(incoming, 0))


@pytest.mark.parametrize("change", sorted(_HOOKS.keys() - {*_HARMLESS, "fewer rows"}))
def test_signs_refuse_changed_tensors(change, device):
    layer = SignProjection(3, 5, straight_through=True, device=device)
    with saved_tensors_hooks(torch.detach, _HOOKS[change]):
        # No leaf, for which autograd itself would refuse integers.
        result = layer(torch.randn(9, 3, device=device, requires_grad=True).clone())
    with pytest.raises(RuntimeError, match=r"should be|storage of"):
        result.sum().backward()


@each_case()
def test_vmap_over_no_examples(case, device):
    inputs = case.inputs(make_inputs(5, 3, 4, device=device))
    shape = case.plain(**inputs).shape
    for name, value in inputs.items():
        batch = value.expand(0, *value.shape).clone().requires_grad_()

        def ours(value, name=name):
            return case.ours(**inputs | {name: value})

        assert (result := torch.vmap(ours)(batch)).shape == (0, *shape)
        assert torch.autograd.grad(result.sum(), batch)[0].shape == batch.shape
        assert torch.vmap(torch.func.grad(lambda v: ours(v).sum()))(batch).shape == batch.shape
