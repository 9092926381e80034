import numpy as np
import pytest
import torch
from torch.testing import assert_close

from genfast.data import Rows, Standardizer
from genfast.data.views import Patches
from genfast.io.image_layout import image_layout


def _patches(images):
    shape = tuple(images.shape[1:])
    return Patches(image_layout(shape), Standardizer(shape, torch.float32).fit(Rows(images)))


@pytest.mark.parametrize("shape", [(12, 12), (12, 20, 3), (3, 20, 12), (144,)], ids=str)
def test_patches_hold_every_pixel_once(shape):
    images = torch.rand(5, *shape, requires_grad=True)
    view = _patches(images.detach())
    points = view(images, view.draw(5, torch.Generator()))
    assert len(points) == 5 * view.per_row
    points[:, :-2].sum().backward()
    assert_close(images.grad, images.grad.flatten()[0].expand_as(images))


def test_a_patch_is_a_square_at_its_position_whatever_the_channels_order():
    last = torch.rand(2, 12, 12, 3)
    first, choices = last.movedim(3, 1), torch.tensor([[[0, 0]], [[1, 10]]])
    points = _patches(last)(last, choices)
    assert_close(points, _patches(first)(first, choices))
    square = last[1].roll((-1, -10), (0, 1))[:4, :4].flatten()
    assert np.corrcoef(points[9, :-2], square)[0, 1] == pytest.approx(1)
    assert points[9, -1] == pytest.approx(10 * points[9, -2])
