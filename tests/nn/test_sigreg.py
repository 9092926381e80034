"""SIGReg is its formula, draws as it says, and works with torch's tools."""

import copy
import functools
import io
import types

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import genfast
from genfast.nn import SIGReg
from tests.support.accuracy import assert_accurate, evaluate
from tests.support.layers import plain_sigreg
from tests.support.ranks import on_ranks

each_seed = pytest.mark.parametrize("seed", [None, 3])
_ROWS = {
    "normal": lambda z: z,
    "collapsed": lambda z: z / 100,
    "wide": lambda z: 5 * z + 3,
    "flat": lambda z: z[..., :1].expand_as(z).contiguous(),
}


def _case(slices, z):
    directions = SIGReg(slices, seed=0).draw_directions(z)
    return types.SimpleNamespace(
        ours=lambda x: SIGReg(slices, seed=0)(x),
        plain=lambda x: plain_sigreg(x, directions.to(x.dtype)),
    )


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("rows", _ROWS)
@pytest.mark.parametrize("shape", [(1, 3), (70, 1), (3, 512, 128), (2, 3, 37, 19)], ids=str)
def test_it_is_the_formula(shape, rows, dtype, backend):
    z = _ROWS[rows](torch.randn(shape, dtype=dtype))
    with genfast.backend(backend):
        assert_accurate(_case(67, z), {"x": z})


def test_second_derivatives():
    z = torch.randn(2, 5, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(_case(4, z).ours, z)


def test_normal_rows_give_about_one():
    assert SIGReg()(torch.randn(16, 256, 64)).item() == pytest.approx(1.05, abs=0.05)


@each_seed
def test_each_call_draws_new_unit_directions(seed):
    layer, z = SIGReg(4096, seed=seed), torch.randn(9, 3)
    first, second = layer.draw_directions(z), layer.draw_directions(z)
    assert_close(first.norm(dim=1), torch.ones(4096))
    assert_close(first.T @ first / 4096, torch.eye(3) / 3, rtol=0, atol=0.03)
    assert (first.T @ second / 4096).abs().max() < 0.03
    assert layer(z) != layer(z)


def test_without_a_seed_it_follows_the_global_generator():
    layer, z = SIGReg(8), torch.randn(9, 3)
    with torch.random.fork_rng():
        directions = layer.draw_directions(z)
    assert_close(layer(z), plain_sigreg(z, directions))


def test_a_seed_repeats_and_leaves_the_global_generator_alone():
    layer, z = SIGReg(8, seed=1), torch.randn(9, 3)
    state, first = torch.get_rng_state(), [layer(z), layer(z)]
    layer.reset_parameters()
    with torch.inference_mode():
        assert [layer(z), layer(z)] == first
    assert SIGReg(8, seed=2)(z) not in first
    assert torch.equal(state, torch.get_rng_state())


def _saved(value):
    torch.save(value, file := io.BytesIO())
    file.seek(0)
    with torch.serialization.safe_globals([SIGReg]):
        return torch.load(file)


def test_state_copies_and_pickles_resume_the_draws():
    layer, loaded, z = SIGReg(8, seed=2**63 - 1), SIGReg(8), torch.randn(9, 3)
    layer(z)
    loaded.load_state_dict(_saved(layer.state_dict()))
    others = loaded, copy.deepcopy(layer), _saved(layer), copy.deepcopy(layer).half()
    for _ in range(2):
        assert [other(z) for other in others] == [layer(z)] * len(others)


def test_the_meta_device():
    with torch.device("meta"):
        layer = SIGReg(8, seed=0)
        assert layer(torch.empty(2, 9, 3)).shape == ()
    z = torch.randn(9, 3)
    assert layer.to_empty(device="cpu")(z) == SIGReg(8, seed=0)(z)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision(half):
    z = torch.randn(2, 200, 96).to(half)
    case = _case(64, z)
    assert_close(case.ours(z), case.ours(z.float()))
    under_autocast = torch.autocast("cpu", half)(case.ours)
    assert_close(*(evaluate(f, {"x": z}) for f in (under_autocast, case.ours)), rtol=0, atol=0)


def _twice(layer, z):
    return layer(z).log() * layer(torch.nn.functional.dropout(z))


def _steps(function):
    """Two calls share each backward pass, and the second pass shows what the first one drew."""
    torch.manual_seed(0)
    found = []
    for rows in 9, 12:
        z = torch.linspace(-2, 3, 6 * rows).view(2, rows, 3).requires_grad_()
        (loss := function(z) + function(z.sin())).backward()
        found += [loss, z.grad]
    return found


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_without_a_seed(reentrant):
    function = functools.partial(_twice, SIGReg(8))
    recomputed = functools.partial(checkpoint, function, use_reentrant=reentrant)
    assert_close(_steps(recomputed), _steps(function))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_with_a_seed(reentrant):
    def make():
        layer = SIGReg(8, seed=0)
        return lambda z: layer(z).log() * layer(2 * z)

    recomputed = functools.partial(checkpoint, make(), use_reentrant=reentrant)
    assert_close(_steps(recomputed), _steps(make()))
    with pytest.raises(RuntimeError, match="preserve_rng_state=True"):
        _steps(functools.partial(recomputed, preserve_rng_state=False))


@each_seed
@pytest.mark.parametrize("recomputed", [False, True])
def test_compiled(seed, recomputed):
    torch.compiler.reset()
    layer = SIGReg(8, seed=seed)
    function = (lambda z: checkpoint(layer, z, use_reentrant=False)) if recomputed else layer
    is_whole = seed is None or not recomputed
    compiled = torch.compile(function, fullgraph=is_whole, dynamic=True, backend="aot_eager")
    twin = SIGReg(8, seed=seed)
    with torch._dynamo.config.patch(recompile_limit=2):
        assert_close(_steps(compiled), _steps(twin))
    assert_close(layer.state_dict(), twin.state_dict())


def test_a_checkpoint_refuses_a_compiled_layer_with_a_seed():
    torch.compiler.reset()
    compiled = torch.compile(SIGReg(8, seed=0), backend="aot_eager")
    with pytest.raises(RuntimeError, match="leave it out of the checkpoint"):
        _steps(functools.partial(checkpoint, compiled, use_reentrant=False))


def test_export_draws_anew_or_refuses():
    z = torch.randn(9, 3)
    program = torch.export.export(SIGReg(8), (z,)).module()
    assert program(z) != program(z)
    with pytest.raises(RuntimeError, match="export without a seed"):
        torch.export.export(SIGReg(8, seed=0), (z,))


def test_torch_func():
    layer, twin, batch = SIGReg(8, seed=0), SIGReg(8, seed=0), torch.randn(2, 9, 3)
    found = torch.vmap(torch.func.grad(layer), randomness="same")(batch)
    directions = twin.draw_directions(batch)
    assert_close(found, torch.vmap(torch.func.grad(plain_sigreg), (0, None))(batch, directions))
    assert layer(batch) == twin(batch)


@pytest.mark.parametrize(
    ("z", "kind", "words"),
    [
        ([[1.0]], TypeError, "z must be a tensor"),
        (torch.ones(4, 3, dtype=torch.int64), TypeError, "z must be a floating-point"),
        (torch.ones(4), ValueError, r"z must have shape \(..., N, d\)"),
        (torch.ones(4, 0), ValueError, "d ≥ 1"),
        (torch.ones(0, 3), ValueError, "z has no rows"),
        (torch.ones(0, 4, 3), ValueError, "z has no rows"),
    ],
)
def test_bad_rows_are_refused(z, kind, words):
    with pytest.raises(kind, match=words):
        SIGReg(8)(z)


@pytest.mark.parametrize("options", [{"num_slices": 0}, {"num_slices": 2.5}, {"seed": -1}], ids=str)
def test_bad_settings_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        SIGReg(**options)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_row_that_is_not_finite_shows(value):
    z = torch.randn(2, 40, 3)
    z[1, 7, 0] = value
    assert SIGReg(8)(z).isnan()


def _encoder():
    torch.manual_seed(0)
    return torch.nn.Linear(3, 5)


def _compare_with_one_process(rank, sizes, is_inside, seed, prepare=lambda layer: layer):
    alone, encoder, layer = _encoder(), _encoder(), prepare(SIGReg(8, seed=seed))
    x, twin = torch.randn(2, sum(sizes), 3), SIGReg(8, seed=seed).eval()
    model = DistributedDataParallel(torch.nn.Sequential(encoder, *[layer] * is_inside))
    for step in range(2):
        torch.manual_seed(step)
        (expected := twin(alone(x))).backward()
        torch.manual_seed(step + 10 * rank)
        found = model(x.split(sizes, 1)[rank])
        found = found if is_inside else layer(found)
        assert_close(found, expected)
        # The ranks may weigh their losses, as by their shares of the rows.
        (found * 2 * sizes[rank] / sum(sizes)).backward()
        assert_close(*([p.grad for p in each.parameters()] for each in (encoder, alone)))


def _on_two_ranks(rank):
    for sizes in (6, 6), (9, 2), (0, 7):
        for is_inside in False, True:
            for seed in None, 3:
                _compare_with_one_process(rank, sizes, is_inside, seed)
    compiled = functools.partial(torch.compile, fullgraph=True, backend="aot_eager")
    for is_inside, seed in (False, None), (True, 3):
        _compare_with_one_process(rank, (9, 2), is_inside, seed, compiled)

    # One rank can call it alone after eval(), or in a group of its own.
    z, own = torch.randn(9, 3), [dist.new_group([each]) for each in range(2)][rank]
    if rank:
        layer = SIGReg(8, seed=0, process_group=own)
        expected = plain_sigreg(z, SIGReg(8, seed=0).eval().draw_directions(z))
        assert_close(SIGReg(8, seed=0).eval()(z), expected)
        assert_close(copy.deepcopy(layer)(z), expected)
        assert _saved(layer).process_group is None
        wrapped = torch.nn.Sequential(_encoder(), SIGReg(8))
        assert DistributedDataParallel(wrapped, process_group=own)(z).isfinite()
    dist.barrier()


@pytest.mark.slow
def test_ranks_give_the_gradients_of_the_whole_batch(tmp_path):
    on_ranks(_on_two_ranks, 2, tmp_path)


def test_calls_that_a_checkpoint_cannot_tell_apart_are_refused():
    layer, z = SIGReg(8, seed=0), torch.randn(9, 3, requires_grad=True)

    def loss():
        torch.manual_seed(0)
        return checkpoint(layer, z, use_reentrant=False)

    for _ in range(2):
        loss().backward()
    with pytest.raises(RuntimeError, match="seeded anew"):
        (loss() + loss()).backward()
