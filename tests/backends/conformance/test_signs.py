import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from genfast import functional as F
from genfast.nn import SignProjection


def whole(*shape, device, dtype=torch.float32):
    """Small whole numbers: their products are exact, and many points lie on a plane."""
    return torch.randint(-3, 4, shape).to(device, dtype)


def projections(x, normals, offsets):
    x, normals, offsets = (t.cpu().double() for t in (x, normals, offsets))
    return x @ normals.mT + (offsets[:, None] if offsets.ndim == 2 and x.ndim > 1 else offsets)


def assert_exact(x, normals, offsets):
    above = projections(x, normals, offsets) >= 0
    signs, packed = (F.sign_projection(x, normals, offsets, packed=p) for p in (False, True))
    assert signs.is_contiguous()
    assert_close(signs.cpu(), above.to(x.dtype) * 2 - 1, rtol=0, atol=0)
    assert_close(packed.cpu(), torch.from_numpy(np.packbits(above.numpy(), -1, "little")))


def test_nine_signs(device):
    normals = torch.tensor([[1.0], *[[-1.0]] * 7, [1.0]], device=device)
    assert F.sign_projection(normals[0], normals, packed=True).tolist() == [1, 1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("rows", "dims", "planes"),
    [
        (1, 1, 1),
        (7, 3, 63),
        (50, 8, 64),
        (33, 16, 65),
        (131, 29, 150),
        (9, 333, 530),
        (3, 2, 2100),
        (131, 17, 1),
        (70, 333, 3),
    ],
)
def test_sizes_around_bytes_vectors_and_tiles(rows, dims, planes, dtype, target):
    dims, where = target.dims(dims), {"device": target.device, "dtype": dtype}
    assert_exact(whole(rows, dims, **where), whole(planes, dims, **where), whole(planes, **where))


def test_a_point_on_a_plane_is_positive(device):
    x = torch.tensor([[0.5, 0.25], [0.0, -0.0]], device=device)
    normals = torch.tensor([[2.0, -4.0], [-2.0, 4.0]], device=device)
    assert F.sign_projection(x, normals).tolist() == [[1, 1], [1, 1]]
    assert F.sign_projection(x[0], normals.abs(), x.new_full((2,), -2)).tolist() == [1, 1]


@pytest.mark.parametrize("dims", [1, 40])
def test_nan_is_negative_and_infinities_follow_the_formula(dims, target):
    values = torch.tensor([math.nan, math.inf, -math.inf, 0, 1, -1], device=target.device)
    x, normals = (values.new_zeros(n, target.dims(dims)) for n in (6, 36))
    x[:, 0], normals[:, 0] = values, values.repeat(6)
    assert_exact(x, normals, values.repeat_interleave(6))
    assert F.sign_projection(x[0], normals).unique().tolist() == [-1]


@pytest.mark.parametrize("dims", [3, 32, 300])
def test_only_points_within_rounding_may_differ(dims, target):
    x, normals = torch.randn(200, target.dims(dims)), torch.randn(200, target.dims(dims))
    sizes = x.abs() @ normals.abs().T
    # Plane i misses point i by a few roundings, far less than TF32's.
    misses = 1e-6 * sizes.diag() * torch.randn(200).sign()
    offsets = (misses - projections(x, normals, torch.zeros(200)).diag()).float()
    exact = projections(x, normals, offsets)
    signs = F.sign_projection(*(t.to(target.device) for t in (x, normals, offsets))).cpu()
    assert not ((signs != exact.sign()) & (exact.abs() > 5e-7 * sizes)).any()


@pytest.mark.parametrize(
    ("leading", "sets"),
    [
        *itertools.product(
            [(), (5,), (1, 5), (3, 5), (2, 3, 5), (2, 1, 5), (0,)], [(), (1,), (3,)]
        ),
        ((5,), (0,)),
        ((0, 3, 5), (3,)),
    ],
    ids=str,
)
def test_leading_dimensions_and_stacks_broadcast_as_in_matmul(leading, sets, device, request):
    if 0 in leading + sets:
        request.applymarker(pytest.mark.needs_no_kernel)
    x, normals = whole(*leading, 4, device=device), whole(*sets, 11, 4, device=device)
    for offsets in {sets, ()}:
        assert_exact(x, normals, whole(*offsets, 11, device=device))


def test_odd_shapes_and_strides(target):
    @settings(max_examples=6 if target.emulated else 40)
    @given(*(st.integers(1, n) for n in (3, 140, 70, 140)), st.booleans(), st.integers(1, 4))
    def check(sets, rows, dims, planes, shared, threads):
        torch.set_num_threads(threads)
        dims, device = target.dims(dims), target.device
        x = whole(dims, rows, 1 if shared else sets, device=device).permute(2, 1, 0)
        normals = whole(sets, planes, 2 * dims + 1, device=device)[..., 1::2]
        assert_exact(x, normals, whole(sets, 1, device=device).expand(sets, planes))

    check()


@pytest.mark.parametrize("threads", [2, 3])
def test_threads_share_sets_groups_and_rows(threads, target):
    if target.emulated:
        pytest.skip("too slow, and CPU threads play no part")
    torch.set_num_threads(threads)
    dims, device = target.dims(200), target.device
    x, normals = whole(301, dims, device=device), whole(3, 2500, dims, device=device)
    assert_exact(x, normals, whole(3, 2500, device=device))


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(half, device, monkeypatch):
    monkeypatch.setattr("genfast.functional._signs._CHUNK_ELEMENTS", 100)
    assert_exact(*(whole(*s, device=device, dtype=half) for s in [(9, 3), (2, 11, 3), (2, 11)]))
    # In half precision 4096 - 1 is 4096.
    x = torch.tensor([4096.0, -1.0], device=device)
    plane = torch.ones(1, 2, device=device), -x[:1]
    assert_close(F.sign_projection(x.to(half), *plane), -x.new_ones(1, dtype=half))
    with torch.autocast(device, half):
        assert_close(F.sign_projection(x, *plane), -x.new_ones(1))


@pytest.mark.float64
def test_float64_planes_keep_their_digits_beside_float32_rows(device):
    x, normals = torch.ones(1, device=device), torch.ones(1, 1, device=device).double()
    assert_close(F.sign_projection(x, normals, -normals[0] - 1e-12), -x)


def test_every_gradient_is_zero(device):
    inputs = [whole(*s, device=device).requires_grad_() for s in [(5, 3), (2, 4, 3), (4,)]]
    grads = torch.autograd.grad(F.sign_projection(*inputs).sum(), inputs)
    assert_close(grads, [torch.zeros_like(t) for t in inputs])
    assert not F.sign_projection(*inputs, packed=True).requires_grad


@pytest.mark.parametrize("straight_through", [False, True])
def test_the_layer_under_each_kind_of_derivative(straight_through, device):
    x, normals, offsets = inputs = [whole(*s, device=device) for s in [(2, 5, 3), (9, 3), (9,)]]
    layer = SignProjection.from_planes(normals, offsets, straight_through=straight_through)

    def ours(x, normals, offsets):
        return torch.func.functional_call(layer, {"normals": normals, "offsets": offsets}, x)

    def plain(x, normals, offsets):
        p = x @ normals.T + offsets
        return torch.cat([x, torch.where(p >= 0, 1, -1) + (p - p.detach()) * straight_through], -1)

    weight, tangents = whole(12, device=device), tuple(torch.randn_like(t) for t in inputs)

    def derivatives(function):
        def loss(*args):
            return (function(*args) * weight).square().sum()

        leaves = [t.clone().requires_grad_() for t in inputs]
        first = torch.autograd.grad(loss(*leaves), leaves, create_graph=True)
        return {
            "first": first,
            "second": torch.autograd.grad(first[0].square().sum(), leaves[0]),
            "jvp": torch.func.jvp(function, tuple(inputs), tangents),
            "jvp of x": torch.func.jvp(lambda x: function(x, normals, offsets), (x,), tangents[:1]),
            "per row": torch.vmap(torch.func.grad(loss, (0, 1)), (1, None, None))(*inputs),
            "per set": torch.vmap(function, (None, 0, None))(
                x, torch.stack([normals, -normals]), offsets
            ),
        }

    assert_close(derivatives(ours), derivatives(plain))
