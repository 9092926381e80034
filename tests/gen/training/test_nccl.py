"""Fits shared through NCCL, with a rank for each GPU. gloo rehearses the same test on the CPU."""

from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist

from genfast._utils.devices import resolved
from genfast.gen.training.process_group import ProcessGroup
from genfast.gen.training.splits import BatchSplit, FrequencySplit, Unsplit
from tests.support.data import DATA
from tests.support.models import quick
from tests.support.ranks import on_ranks

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def _compare(rank, device):
    group, expected = ProcessGroup.default(resolved(device)), quick(device=device).fit(DATA)
    for name, split in {"batch": BatchSplit, "frequencies": FrequencySplit}.items():
        with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as exchanges:
            model = quick(device=device)
            if group.size > 1:
                model.fit(DATA, split=name)
            else:
                _fit_with_exchanges(model, split)
        assert exchanges.call_count > 20
        for part, values in expected.history.items():
            np.testing.assert_allclose(model.history[part], values, rtol=1e-2, atol=1e-4)
        group.require_same("samples", model.sample(5, seed=0).tolist())


def _fit_with_exchanges(model, split):
    """A rank that is alone would exchange nothing. This one believes in a second, which is silent,
    and takes all of the work."""
    alone = split(ProcessGroup(0, 1, resolved(model.device)))
    alone.group = ProcessGroup(0, 2, alone.group.device)
    alone.rows, alone.columns = Unsplit().rows, Unsplit().columns
    alone._count_among = Unsplit()._count_among
    with mock.patch("genfast.gen.model.split_named", return_value=alone):
        model.fit(DATA)


@pytest.mark.parametrize("backend", ["gloo", pytest.param("nccl", marks=needs_gpu)])
def test_a_shared_fit_is_one_process_s(backend, tmp_path):
    device, count = ("cuda", min(torch.cuda.device_count(), 4)) if backend == "nccl" else ("cpu", 1)
    on_ranks(_compare, count, tmp_path, device, backend=backend)
