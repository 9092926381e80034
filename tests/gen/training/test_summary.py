import copy
import gc
import weakref

import numpy as np
import pytest
import torch

from genfast import functional as F
from genfast.gen import fit
from genfast.gen.trainer import default_generator
from genfast.gen.training.checkpoints import TrainingLoop
from genfast.gen.training.generator import train_generator
from genfast.gen.training.splits import Unsplit
from tests.support.data import DATA, IMAGES
from tests.support.models import coded


@pytest.fixture
def summaries(monkeypatch):
    """Each fit's summary, its random numbers from there on, and a weak reference to its rows."""
    found, summarize = [], fit.summarize

    def watched(data, plan, settings, loop):
        summary, generated = summarize(data, plan, settings, loop)
        found.append((copy.deepcopy(summary), loop.rng.get_state(), weakref.ref(data.rows)))
        return summary, generated

    monkeypatch.setattr(fit, "summarize", watched)
    return found


@pytest.mark.parametrize("has_labels", [False, True])
@pytest.mark.parametrize("data", [DATA, IMAGES], ids=["array", "images"])
def test_the_summary_alone_trains_the_same_generator(data, has_labels, summaries):
    model = coded(step_frequencies=32).fit(data, np.arange(len(data)) % 2 if has_labels else None)
    ((summary, state, rows),) = summaries
    gc.collect()
    assert rows() is None
    loop = TrainingLoop(Unsplit(), progress=False, path=None, resume=False)
    loop.rng.set_state(state)
    generator, adapter = default_generator(summary)
    history = train_generator(generator, adapter, summary, None, loop, own=False)
    np.testing.assert_array_equal(history["matching"], model.history["matching"])
    torch.testing.assert_close(generator.state_dict(), model.generator.state_dict(), rtol=0, atol=0)


def test_the_summary_holds_the_mean_embedding_of_all_rows(summaries, monkeypatch):
    monkeypatch.setattr("genfast.data.rows._CHUNK_ELEMENTS", DATA.size // 7)
    coded().fit(DATA)
    summary = summaries[0][0]
    points, features = summary.standardizer.to_standard(torch.tensor(DATA)), summary.ball.features
    expected = F.mean_embedding(points, features.freq, features.scale)
    torch.testing.assert_close(summary.mean_embedding, expected)
