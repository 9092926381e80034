"""A seeded fit of arrays or images uses no operation that varies from run to run on a GPU."""

import numpy as np
import pytest
import torch
from torch import nn

from genfast._utils.devices import repeatable_convolutions, resolved, rows_at
from genfast.data import Standardizer
from genfast.data.views import Patches
from genfast.gen.networks import convolutional
from genfast.io.image_layout import image_layout
from tests.gen.pictures import CLASSES, MODES, PICTURES, painter, reader
from tests.support.data import DATA, IMAGES
from tests.support.determinism import Unrepeatable
from tests.support.models import coded, own_generator

FITS = {
    "array": lambda: ({}, DATA),
    "labels": lambda: ({}, DATA, np.arange(len(DATA)) % 3),
    "wide": lambda: ({}, np.random.default_rng(0).normal(size=(80, 70))),
    "images": lambda: ({}, PICTURES, CLASSES),
    "preset": lambda: ({"preset": "frey", "code_dim": 4}, IMAGES),
    "own": lambda: ({"generator": own_generator()}, DATA),
    "trained": lambda: ({"generator": painter(), **MODES["trained"]}, PICTURES),
    "grouped": lambda: ({"generator": painter(), **MODES["grouped"]}, PICTURES),
    "encoder": lambda: ({"generator": painter(), "encoder": reader()}, PICTURES, CLASSES),
    "private": lambda: ({"epsilon": 50}, PICTURES, CLASSES),
}


@pytest.mark.parametrize("name", FITS)
def test_a_fit_adds_nothing_atomically(name, monkeypatch):
    monkeypatch.setattr(convolutional, "_on_cpu", convolutional._by_indexing)
    settings, *data = FITS[name]()
    model = coded(autoencoder_steps=2, ball_steps=2, generator_steps=2, **settings)
    with repeatable_convolutions(), Unrepeatable() as seen:
        model.fit(*data)
    # The gradients of patches and tiles, which tests show not to overlap.
    of_tiles = {"index_add"} if name in ("grouped", "encoder", "private") else set()
    allowed = {"scatter_add"} if name == "trained" else of_tiles
    assert seen.operations.keys() <= allowed, seen.operations


@pytest.mark.parametrize("shape", [(12, 12), (28, 20), (3, 17, 9)])
def test_no_pixel_is_in_two_patches(shape):
    """So each place of their gradient gets one term, and the order cannot matter."""
    units = Standardizer(shape, torch.float32)
    units.spread.fill_(1)
    view, rows = Patches(image_layout(shape), units), torch.rand(50, len(units.mean))
    view(rows.requires_grad_(), view.draw(50, torch.Generator())).sum().backward()
    assert rows.grad.max() == 1


def test_rows_at_has_the_gradient_of_indexing():
    table, places = torch.randn(7, 3, requires_grad=True), torch.tensor([[4, 1], [4, 4], [0, 1]])
    incoming = torch.randn(3, 2, 3)
    grads = [
        torch.autograd.grad(t, table, incoming) for t in (rows_at(table, places), table[places])
    ]
    torch.testing.assert_close(*grads)


def test_a_gpu_bends_images_as_the_cpu_does():
    inputs = [
        t.double().requires_grad_() for t in (torch.rand(3, 2, 5, 7), torch.randn(3, 5, 7, 2))
    ]
    found, expected = (
        each(*inputs) for each in (convolutional._by_indexing, convolutional._on_cpu)
    )
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.square().sum(), inputs) for each in (found, expected))
    )


def test_cudnn_is_set_back_after_the_last_of_two_fits(monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "benchmark", True)
    first, second = repeatable_convolutions(), repeatable_convolutions()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert (cudnn.deterministic, cudnn.benchmark) == (True, False)
    assert (cudnn.deterministic, cudnn.benchmark) == (False, True)


def test_a_recurrent_encoder_leaves_cudnn_on_and_drops_nothing():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.GRU(1, 3, 2, batch_first=True, dropout=0.5)

        def forward(self, rows):
            seen.add((torch.backends.cudnn.enabled, self.layer.training))
            return self.layer(rows[..., None])[0]

    seen, encoder = set(), Recurrent().eval()
    model = coded(encoder=encoder, ball_steps=2, generator_steps=2).fit(DATA)
    np.testing.assert_equal(model.score(DATA), model.score(DATA))
    assert seen == {(True, True)}
    assert (encoder.layer.training, encoder.layer.dropout) == (False, 0.5)


@pytest.mark.parametrize("name", ["cuda:99", "meta", "quantum"])
def test_a_device_that_cannot_be_used_is_named(name):
    with pytest.raises(ValueError, match=f"the device '{name}' cannot be used"):
        resolved(name)
