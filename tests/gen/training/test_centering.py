import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from genfast.gen.training.optim.centering import Centering
from genfast.gen.training.splits import Unsplit


def _stepped(layer, x, target, centering):
    layer = copy.deepcopy(layer)
    with centering.watching(layer):
        (layer(x) - target).square().mean().backward()
    assert not layer._forward_pre_hooks
    centering.step(torch.optim.SGD(layer.parameters(), 0.1))
    return layer


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Linear(3, 4), (3,)),
        (nn.Conv1d(3, 4, 2), (3, 5)),
        (nn.Conv2d(3, 4, (2, 3), 2), (3, 6, 7)),
        (nn.ConvTranspose2d(3, 4, 1), (3, 2, 2)),
    ],
    ids=str,
)
def test_a_step_is_a_plain_one_on_centred_inputs(layer, shape):
    x = torch.rand(9, *shape) + 2
    mean = x.mean([0, *range(2, x.ndim)], keepdim=True).expand_as(x)
    with torch.no_grad():
        target, offset = torch.randn_like(layer(x)), layer(mean) - layer(0 * x)
    plain = copy.deepcopy(layer)
    (plain(x - mean) + offset - target).square().mean().backward()
    torch.optim.SGD(plain.parameters(), 0.1).step()
    found = _stepped(layer, x, target, Centering(Unsplit()))
    assert_close(found(x), plain(x - mean) + offset, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "layer",
    [nn.Conv1d(2, 2, 1, bias=False), nn.Conv1d(2, 2, 1, groups=2), nn.BatchNorm1d(2)],
    ids=str,
)
def test_other_layers_take_plain_steps(layer):
    x, plain = torch.rand(9, 2, 3) + 2, copy.deepcopy(layer)
    (plain(x) - 1).square().mean().backward()
    torch.optim.SGD(plain.parameters(), 0.1).step()
    assert_close(_stepped(layer, x, 1, Centering(Unsplit())).state_dict(), plain.state_dict())
