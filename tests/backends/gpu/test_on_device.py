"""What only a GPU can show. The conformance suite has the rest."""

import warnings

import pytest
import torch
from torch.testing import assert_close

import genfast
from genfast import functional as F
from genfast.backends import BACKENDS, select
from genfast.nn import EnclosingBall, FourierFeatures
from tests.gen.pictures import MODES, PICTURES, assert_same_weights, on_pictures
from tests.support import groups
from tests.support.accuracy import assert_accurate, error, evaluate
from tests.support.formulas import CASES, each_case, make_inputs
from tests.support.worked_examples import worked_example

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["triton", "cuda"])
def backend(request):
    with genfast.backend(request.param):
        yield request.param


def _assert_worked_example(device):
    inputs, expected = worked_example(device)
    loss = F.ball_hinge_loss(**{key: value.requires_grad_() for key, value in inputs.items()})
    loss.backward()
    assert loss.item() == pytest.approx(0.5, abs=1e-6)
    assert_close({key: value.grad for key, value in inputs.items()}, expected)


def test_the_default_back_ends():
    cases = (torch.float32, 2), (torch.float32, 32), (torch.float64, 2)
    assert [select(torch.device("cuda"), *case) for case in cases] == [
        "cuda",
        "triton",
        "reference",
    ]


@pytest.mark.filterwarnings("error:.*genfast.*:RuntimeWarning")
@pytest.mark.parametrize("precision", ["highest", "high"])
@pytest.mark.parametrize("dims", [2, 20, 40])
def test_the_automatic_choice_raises_no_alarm(dims, precision):
    inputs, state = make_inputs(50, dims, 60, device="cuda"), torch.cuda.get_rng_state()
    torch.set_float32_matmul_precision(precision)
    try:
        for case in CASES["features"], CASES["generator"]:
            evaluate(case.ours, case.inputs(inputs))
    finally:
        torch.set_float32_matmul_precision("highest")
    assert torch.cuda.get_rng_state().equal(state)


def test_a_first_use_within_a_capture(monkeypatch):
    monkeypatch.setattr(type(BACKENDS["automatic"]), "_verdicts", {})
    x, freq = torch.randn(2, 9, 3, device="cuda")
    # cuBLAS needs a warm-up of its own.
    with genfast.backend("reference"):
        expected = F.fourier_features(x, freq, 1.0)
    graph = torch.cuda.CUDAGraph()
    with pytest.warns(RuntimeWarning, match="before you capture"), torch.cuda.graph(graph):
        found = F.fourier_features(x, freq, 1.0)
    graph.replay()
    assert_close(found, expected)


def test_a_seeded_fit_of_images_with_your_own_generator_repeats():
    models = [on_pictures(device="cuda", **MODES["grouped"]).fit(PICTURES) for _ in range(2)]
    assert_same_weights(*(model.generator for model in models))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_second_gpu(backend):
    _assert_worked_example("cuda:1")
    assert torch.cuda.current_device() == 0


def test_a_side_stream(backend):
    _assert_worked_example("cuda")
    inputs, _ = worked_example("cuda")
    late = torch.zeros_like(inputs["x"])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A kernel on any other stream would read the zeros.
        torch.cuda._sleep(200_000_000)
        loss = F.ball_hinge_loss(**{**inputs, "x": late.copy_(inputs["x"])})
        assert loss.item() == pytest.approx(0.5, abs=1e-6)


@pytest.mark.parametrize("dims", [2, 32])
def test_a_training_step_replayed_from_a_graph(dims, backend):
    def trainer():
        ball = EnclosingBall(FourierFeatures(dims, 300, scale=0.3, seed=0, device="cuda"))
        shift = torch.zeros(dims, device="cuda", requires_grad=True)
        optimizer = torch.optim.SGD([*ball.parameters(), shift], lr=0.1)
        target = torch.full_like(ball.center, 0.02)
        ball.fit_center(batches[0])
        ball.fit_radius(batches[0])

        def step(x):
            optimizer.zero_grad()
            inputs = ball.features.freq, ball.features.scale, ball.center, ball.radius_sq
            loss = ball.loss(x) + F.generator_loss(x + shift, *inputs, target=target)
            loss = loss + F.ball_hinge_loss(x, *inputs[:3], torch.tensor(0.5, device="cpu"))
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step

    batches = torch.randn(4, 500, dims, device="cuda")
    eager, captured = trainer(), trainer()
    expected = [eager(batch) for batch in batches]
    x, graph, side = batches[0].clone(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        captured(x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        loss = captured(x)
    for batch, value in zip(batches[1:], expected[1:], strict=True):
        x.copy_(batch)
        graph.replay()
        assert_close(loss, value)


def test_waits_do_not_grow_with_the_steps(backend):
    def waits(steps):
        model = genfast.GEN(ball_steps=steps, generator_steps=steps, seed=0)
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                model.fit(data)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("synchronizing" in str(warning.message) for warning in seen)

    data = torch.randn(5000, 2, device="cuda")
    waits(4)
    assert waits(40) == waits(4)


def test_tf32_only_when_allowed():
    case = CASES["features"]
    inputs = case.inputs(make_inputs(100, 64, 100, device="cuda"))
    exact = evaluate(case.plain, inputs, [], torch.float64)["result"]
    assert error(case.ours(**inputs), exact) < 2e-6

    def tf32_plain():
        """Rounded here, since cuBLAS may pass TF32 over at this size."""
        operands = inputs["x"] * inputs["scale"], inputs["freq"]
        x, freq = (((t.view(torch.int32) + 0x1000) & ~0x1FFF).view(t.dtype) for t in operands)
        return case.plain(x=x.double(), freq=freq.double(), scale=1)

    torch.set_float32_matmul_precision("high")
    try:
        assert 1e-5 < error(case.ours(**inputs), exact) < 2 * error(tf32_plain(), exact)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_an_output_of_more_than_2_to_the_31_elements(backend):
    x, freq = torch.randn(2**16 + 3, 2, device="cuda"), torch.randn(2**14, 2, device="cuda")
    last = x[-1].clone().requires_grad_()
    features = F.fourier_features(x.requires_grad_(), freq, 1.0)
    alone = F.fourier_features(last, freq, 1.0)
    assert_close(features[-1], alone)
    incoming = features.detach().abs_()
    features.backward(incoming)
    alone.backward(incoming[-1])
    assert_close(x.grad[-1], last.grad)


def test_an_input_of_more_than_2_to_the_31_elements(backend):
    x = torch.zeros(2**26 + 3, 32, device="cuda")
    freq, center = torch.randn(3, 32, device="cuda"), torch.randn(6, device="cuda")
    x[-1].normal_()
    distances = F.ball_distance_sq(x, freq, 0.2, center)
    assert_close(distances[-1], F.ball_distance_sq(x[-1], freq, 0.2, center))
    assert distances[-1] != distances[0]


@groups.each_grouped_case("features", "dot_3", "mean", "matching", "harmonics")
def test_more_groups_than_a_grids_second_dimension_holds(case, backend):
    inputs = case.inputs(groups.make_groups(70_000, 3, 2, 5, device="cuda"))
    assert_accurate(case, inputs, ["x"])


@each_case("dot", "dot_19", "mean", "hinge", "generator")
def test_scratch_memory(case, backend):
    pool = make_inputs(4, 8, 2**16, device="cuda")
    inputs = case.inputs({**pool, "x": torch.randn(8192, 8, device="cuda")})
    torch.cuda.reset_peak_memory_stats()
    results = evaluate(case.ours, inputs)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 256 * 2**20
    assert results["result"].isfinite().all()


def test_signs_replayed_from_a_graph(backend):
    x, normals = torch.zeros(300, 5, device="cuda"), torch.randn(2, 70, 5, device="cuda")
    F.sign_projection(x, normals, packed=True)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        bits = F.sign_projection(x, normals, packed=True)
    x.normal_()
    graph.replay()
    assert_close(bits, F.sign_projection(x, normals, packed=True))


def test_more_than_2_to_the_31_signs(backend):
    x, normals = torch.randn(2**16 + 3, 2, device="cuda"), torch.randn(2**15, 2, device="cuda")
    assert_close(F.sign_projection(x, normals)[-1], F.sign_projection(x[-1], normals))
