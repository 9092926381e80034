from types import SimpleNamespace

import pytest
import torch

from genfast.gen.novelty import widen_until_novel
from genfast.gen.training.process_group import ProcessGroup

ROWS, NOISE = torch.randn(2, 1000, 30, generator=torch.Generator().manual_seed(0))


def _widen(spread, rows=ROWS):
    generator = SimpleNamespace()
    novelty = widen_until_novel(
        generator, lambda count: spread * generator.width * NOISE[:count], rows, ProcessGroup()
    )
    return generator.width, novelty


def test_samples_that_are_new_stay_as_they_are():
    assert _widen(1) == pytest.approx((1, 1), abs=0.02)


@pytest.mark.parametrize("rows", [ROWS, ROWS.repeat(2, 1)], ids=["distinct", "with copies"])
def test_averages_are_widened_until_they_are_new(rows):
    width, novelty = _widen(0.6, rows)
    assert 1.3 < width < 1 / 0.6
    assert 0.94 <= novelty < 0.96


def test_the_usual_width_when_none_is_enough():
    width, novelty = _widen(0.1)
    assert width == 1.1
    assert novelty < 0.9
