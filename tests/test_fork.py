"""Forked children, after the parent has worked on several threads."""

import os
import sys

import pytest

from tests.support.programs import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forking is safe on Linux only")

# The alarm ends a child that hangs, which a timeout on its parent would leave behind.
PRELUDE = """
import concurrent.futures, multiprocessing, os, signal, threading
import numpy as np, torch

torch.set_num_threads(2)
os.register_at_fork(after_in_child=lambda: signal.alarm(60))
x = torch.randn(2000, 20)

def in_child(check):
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join()
    assert child.exitcode == 0, child.exitcode

def layer_results():
    import genfast
    layer = genfast.nn.FourierFeatures(20, 256, learn_frequencies=True, seed=0)
    features = layer(x)
    features.exp().sum().backward()
    mean = genfast.functional.mean_embedding(x, layer.freq, 1.0)
    return [t.detach().numpy() for t in (features, layer.freq.grad, mean, x.T @ x)]
"""

IMPORTED_IN_THE_CHILD = """
def compare():
    found = layer_results()
    in_child(lambda: np.testing.assert_equal(layer_results(), found))
    # A new thread has a pool of its own.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        np.testing.assert_equal(found[:3], pool.submit(layer_results).result()[:3])

x.repeat(10, 1).exp()
in_child(compare)
"""

# Importing genfast changes nothing, so each of these children inherits torch's dead pool.
FIRST_USED_IN_THE_CHILD = """
import genfast
from genfast.sklearn import SVDD, RBFSampler, SignProjection

X, F = x.numpy(), genfast.functional
halves, strided = x.half(), torch.randn(20, 2000).T
for first_use in [
    lambda: F.fourier_features(x, x[:64], 1.0),
    lambda: F.fourier_features(strided, x[:64], 1.0),
    lambda: F.mmd_loss(halves, halves, x[:64], 1.0),
    lambda: F.sign_projection(x, x[:64]),
    lambda: genfast.nn.FourierFeatures(20, 4096),
    lambda: genfast.mmd_test(x, strided),
    lambda: genfast.GEN(ball_steps=2, generator_steps=2).fit(X),
    lambda: RBFSampler().fit_transform(X),
]:
    in_child(first_use)
"""

USED_IN_THE_PARENT = """
sampler = RBFSampler(random_state=0).fit(X)

def results():
    assert torch.get_num_threads() == 2
    return [
        *layer_results(),
        sampler.transform(X),
        SVDD(gamma=0.02, n_components=256, tol=1, random_state=0).fit(X).score_samples(X),
        SignProjection(random_state=0).fit_transform(X),
    ]

def compare():
    np.testing.assert_equal(results(), expected)

expected = results()
in_child(lambda: (compare(), in_child(compare)))
compare()

def keep_busy():
    while busy:
        same.append(np.array_equal(sampler.transform(X), expected[4]))

busy, same, other = True, [], threading.Thread(target=keep_busy, daemon=True)
other.start()
in_child(compare)
busy = False
other.join()
assert all(same)
"""


def test_a_forked_child_gives_the_parents_results():
    # One program, because starting Python takes most of the time. Idle threads need not spin.
    environment = os.environ | {"OMP_WAIT_POLICY": "passive"}
    run_python(
        PRELUDE + IMPORTED_IN_THE_CHILD + FIRST_USED_IN_THE_CHILD + USED_IN_THE_PARENT,
        timeout=180,
        env=environment,
    )
