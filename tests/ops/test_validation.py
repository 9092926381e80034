"""The custom ops, called directly as a compiled or exported program calls them."""

import pytest
import torch

from genfast import GEN, HadamardFrequencies
from genfast import functional as F
from genfast.functional import _features, _losses, _sums
from genfast.nn import FourierFeatures, FourierLinear, SignProjection
from tests.support.formulas import make_inputs

_OPERATORS = [
    (_features.FEATURES, ["offsets"], [torch.float32]),
    (_sums.FEATURE_DOT, ["narrow"], []),
    (_sums.FEATURE_SUM, ["values"], []),
    (_losses.BALL_DISTANCE_SQ, ["center"], []),
    (_losses.ENCLOSING_LOSS, ["center", "radius_sq", "target"], [0.5, True, True]),
]


def _spoiled(tensor):
    freed = tensor.clone()
    freed.untyped_storage().resize_(0)
    narrow = [tensor[..., 1:]] if tensor.ndim == 1 else []
    return [tensor.double(), tensor.int(), tensor[None], freed, *narrow]


def _refusal(name):
    """Our own, and not an error from torch further on. The others are compared with x."""
    own = rf"{name} (should be|must have shape)|storage of {name} was freed"
    return f"{own}|(freq|normals) should be|kernels take float32" if name == "x" else own


@pytest.mark.parametrize(("op", "keys", "options"), _OPERATORS, ids=[c[0].name for c in _OPERATORS])
def test_each_tensor_is_checked_in_both_passes(op, keys, options):
    pool = make_inputs(5, 3, 4)
    tensors = [pool[key] for key in ("x", "freq", "scale", *keys)]
    settings = [*options, [True] * len(tensors), "cpu"]
    result = op.forward_op(*tensors, *settings)
    result = result if op.results == 1 else result[0]
    for call, names, given in (
        (op.forward_op, op.names, tensors),
        (op.backward_op, ["the incoming gradient", *op.names], [result, *tensors]),
    ):
        call(*given, *settings)
        for place, (name, tensor) in enumerate(zip(names, given, strict=True)):
            for wrong in _spoiled(tensor):
                refusal = _refusal(name)
                if name == "x":
                    refusal += "|values must have shape"
                with pytest.raises(RuntimeError, match=refusal):
                    call(*given[:place], wrong, *given[place + 1 :], *settings)


def test_what_no_kernel_takes():
    x, freq, scale, center = map(make_inputs(5, 3, 4).get, ("x", "freq", "scale", "center"))
    table, ops, none = HadamardFrequencies(3, 4).table, torch.ops.genfast, [False] * 4
    halves = [t.half() for t in (x, freq, scale, center)]
    distances, backward = ops.ball_distance_sq, ops.ball_distance_sq_backward
    for refusal, op, *arguments in [
        ("center must have shape", distances, x, freq, scale, None, none, "cpu"),
        ("cuda back end cannot run", distances, x, freq, scale, center, none, "cuda"),
        ("needs a flag", distances, x, freq, scale, center, [False], "cpu"),
        ("kernels take float32 or float64", distances, *halves, none, "cpu"),
        ("freq must have shape", distances, x, freq[:0], scale, center[:0], none, "cpu"),
        ("freq must have shape", ops.features, x, table[:9], scale, None, x.dtype, none, "cpu"),
        ("a whole table", ops.features, x, torch.ones(406), scale, None, x.dtype, none, "cpu"),
        ("weight must have shape", ops.feature_dot, x, freq, scale, torch.ones(8, 0), none, "cpu"),
        ("no gradient", backward, x[:, 0], x, table, scale, center, [True] * 4, "cpu"),
    ]:
        with pytest.raises(RuntimeError, match=refusal):
            op(*arguments)


def test_each_tensor_of_the_signs_is_checked():
    given = {
        "x": torch.randn(1, 5, 3),
        "normals": torch.randn(2, 9, 3),
        "offsets": torch.randn(2, 9),
    }
    torch.ops.genfast.sign_projection(**given, form="signs", backend="cpu")
    for name, tensor in given.items():
        # The working precision and the width are those of the normals.
        also = "|offsets should be|kernels take|to match normals" if name == "normals" else ""
        for wrong in *_spoiled(tensor), tensor[..., 1:]:
            with pytest.raises(RuntimeError, match=_refusal(name) + also):
                torch.ops.genfast.sign_projection(
                    **given | {name: wrong}, form="signs", backend="cpu"
                )


def test_tensors_whose_memory_does_not_hold_their_values():
    x, freq, escaped = torch.randn(5, 3), torch.randn(4, 3), []
    torch.func.grad(lambda x: escaped.append(x * 1) or x.sum())(x)
    for given, same in (
        (escaped[0], x),
        (x._neg_view(), -x),
        (torch._efficientzerotensor(5, 3), 0 * x),
    ):
        assert torch.equal(*(F.fourier_features(t, freq, 1.0) for t in (given, same)))


def test_a_cast_before_a_compiled_backward_pass():
    layer, x = FourierFeatures(4, 256, learn_frequencies=True), torch.randn(512, 4)
    total = torch.compile(layer, backend="aot_eager")(x).sum()
    layer.double()
    with pytest.raises(RuntimeError, match="freq should be"):
        total.backward()


@pytest.mark.parametrize("learn_scale", [True, "shape"])
def test_a_layer_whose_state_is_freed(learn_scale):
    def make():
        return FourierLinear(FourierFeatures(3, 8, learn_scale=learn_scale, cosine_only=True), 2)

    for key in make().state_dict():
        (layer := make()).state_dict()[key].untyped_storage().resize_(0)
        with pytest.raises(RuntimeError, match=r"(?i)storage"):
            layer(torch.randn(5, 3))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.vmap(FourierFeatures(3, 8))(x),
        lambda x: torch.vmap(SignProjection(3, 8))(x),
        lambda x: FourierFeatures(3, 8).fit_scale(x),
        lambda x: FourierFeatures.from_frequencies(x),
        lambda x: SignProjection.from_planes(x),
        lambda x: GEN().fit(x),
    ],
)
def test_other_ways_in_for_shrunk_storage(call):
    (x := torch.ones(400, 3).half()).untyped_storage().resize_(16)
    with pytest.raises(RuntimeError, match="freed or shrunk"):
        call(x)


def test_a_hinge_weight_that_is_freed_before_backward():
    pool, weight = make_inputs(5, 3, 4), torch.tensor(0.5)
    ball = [pool[key].requires_grad_() for key in ("x", "freq", "scale", "center", "radius_sq")]
    losses = [F.generator_loss(*ball, target=pool["target"], hinge_weight=w) for w in (weight, 0.5)]
    weight.untyped_storage().resize_(0)
    torch.testing.assert_close(*(torch.autograd.grad(loss, ball) for loss in losses))


@pytest.mark.parametrize(
    "call",
    [
        lambda big: FourierFeatures(100, big**2),
        lambda big: FourierFeatures(100, big**2, sampling="hadamard"),
        lambda big: HadamardFrequencies(100, big**2),
        lambda big: HadamardFrequencies(big, big).dense(),
        lambda big: FourierLinear(FourierFeatures(1, big), big),
        lambda big: SignProjection(big, big),
        lambda big: FourierFeatures(3, 8)(torch.ones(3).expand(big**2, 3)),
        lambda big: SignProjection(3, 8)(torch.ones(3).expand(big**2, 3)),
        lambda big: F.fourier_features(torch.ones(big, 1), torch.ones(big, 1), 1.0),
        lambda big: F.sign_projection(torch.ones(big * 4, 1), torch.ones(big, 1)),
    ],
)
def test_a_request_too_large_for_the_machine(call):
    with pytest.raises(MemoryError, match=r"would take .* GiB .* limit on this machine is"):
        call(2**21)
