"""Every baseline of `make bench` computes the right values, and the report says what was timed."""

import functools

import pytest
import torch

from benchmarks.harness import trials, turns
from benchmarks.harness.comparisons import Comparison, agree, agreeing
from benchmarks.harness.limits import Work
from benchmarks.speed import careful, keops, measure, mixed_precision, poisson, report, size_map
from benchmarks.speed.contenders import CAREFUL, COMPILED, EAGER, OURS
from benchmarks.speed.results import Result, Store, Timing
from benchmarks.speed.signs import SignProblem, SignWorkload
from benchmarks.speed.suite import COMPARISONS
from benchmarks.speed.workloads import GENERATOR, HINGE, LargeProblem, Problem, Workload

_KEOPS_FORMULA = keops.formula


@pytest.fixture(autouse=True)
def _without_compilers(monkeypatch):
    """The benchmarks check what the compilers make of these formulas."""
    monkeypatch.setattr(keops, "formula", lambda *_: None)
    with torch.compiler.set_stance("force_eager"):
        yield


@pytest.mark.parametrize("key", [k for k in COMPARISONS if "svdd" not in k or "float32" in k])
def test_every_contender_is_right(key):
    measure.check(COMPARISONS[key], most=40)


@pytest.mark.parametrize("operation", careful.OPERATIONS)
@pytest.mark.parametrize("dims", [3, 11])
def test_careful_pytorch_is_right_in_ragged_tiles(operation, dims):
    for outputs in [1, 3] if operation == "feature_dot" else [1]:
        problem = Problem(Workload(operation, 45, dims, 70, outside=0.5, outputs=outputs))
        for mode in "eager", "compiled", "fused":
            for width, keep in (32, False), (70, True):
                plan = careful.Plan(mode, 8, width, keep)
                function = functools.partial(careful.OPERATIONS[operation], plan)
                assert agree(problem.step(function, problem.leaves()), problem.expected), plan


@pytest.mark.parametrize(
    "key", [k for k in COMPARISONS if k.startswith(("groups", "sigreg", "poi"))]
)
def test_groups_and_derivatives_are_right_in_ragged_blocks(key, monkeypatch):
    monkeypatch.setattr(careful.groups, "_BLOCK_ELEMENTS", [4 * 11 * 11])
    monkeypatch.setattr(careful.sigreg, "_TILE_ELEMENTS", [4 * 11])
    monkeypatch.setattr(poisson, "_BLOCK_ELEMENTS", [4 * 11])
    measure.check(COMPARISONS[key], most=11)


def test_under_autocast_we_must_be_as_accurate_as_plain_pytorch():
    contest = mixed_precision.MIXED_PRECISION[0].prepare(40)
    result, by_x, *rest = contest.steps[EAGER]()
    coarser = [result, 1.01 * by_x, *rest]
    assert contest.is_right(EAGER, coarser)
    assert not contest.is_right(OURS, coarser)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("sets", [1, 3])
def test_careful_signs_are_right_in_ragged_blocks(packed, sets):
    problem = SignProblem(SignWorkload(45, 5, 21, packed, sets))
    inputs = problem.x, problem.normals, problem.offsets
    for comparer in "eager", "numpy", "compiled":
        assert problem.is_right(careful.signs.sign_projection(comparer, 8, *inputs, packed))


@pytest.mark.slow
@pytest.mark.parametrize("operation", [HINGE, GENERATOR])
def test_keops_is_right(operation):
    if not (function := _KEOPS_FORMULA(operation)):
        pytest.skip("`make bench` installs KeOps")
    problem = Problem(Workload(operation, 45, 2, 70))
    assert agree(problem.step(function, problem.leaves()), problem.expected)


@pytest.mark.parametrize("operation", [HINGE, GENERATOR])
def test_a_few_distinct_rows_give_the_results_of_all(operation):
    problem = LargeProblem(Workload(operation, 100, 4, 30))
    torch.testing.assert_close(problem.expected, Problem.expected.func(problem))


def test_a_wrong_product_is_noticed():
    problem = SignProblem(SignWorkload(45, 5, 21))
    assert not problem.product_is_right(problem.x.flip(0) @ problem.normals.T)


@pytest.mark.parametrize("takes_seconds", [False, True])
def test_a_wrong_baseline_gets_no_time(takes_seconds):
    steps = {OURS: lambda: [torch.ones(2)], EAGER: lambda: [torch.zeros(2)]}
    contest = agreeing(steps, [torch.ones(2)])
    comparison = Comparison("", "", lambda _: contest, takes_seconds=takes_seconds)
    with pytest.raises(AssertionError, match=f"wrong values from {EAGER}"):
        measure.measure(comparison, 1, turns.Pace(1, 0))


def test_a_trial_survives_one_slow_call(monkeypatch):
    calls = {"steady": [2.0], "disturbed": [2.5, 1.0], "slow": [9.0]}
    monkeypatch.setattr(trials, "seconds", lambda step: step.pop(0) if step[1:] else step[0])
    assert trials.fastest(calls) == "disturbed"


def test_only_a_baseline_far_behind_sits_out_rounds(monkeypatch):
    monkeypatch.setattr(turns, "seconds", lambda step: step)
    steps = {"ours": 9.0, "best": 1.0, "near": 1.5, "far": 9.0}
    taken = turns.take_turns(steps, turns.Pace(7, 0), ["best", "near", "far"])
    assert [len(each) for each in taken.values()] == [7, 7, 7, 3]


@pytest.mark.parametrize("panel", size_map.PANELS, ids=str)
def test_the_maps_two_sides_agree_and_others_do_not(panel):
    contest = panel.prepare(9, 5, 10, panel.option)
    assert all(contest.is_right(name, step()) for name, step in contest.steps.items())
    assert not contest.is_right(OURS, [t.flip(0) for t in contest.steps[OURS]()])


def test_the_report_compares_with_the_fastest_pytorch(tmp_path):
    seconds = {OURS: 0.002, CAREFUL: 0.03, EAGER: 0.02}
    timings = {name: Timing("", [each], 0) for name, each in seconds.items()}
    store = Store(tmp_path)
    store.save("machine", "a processor")
    store.save(next(iter(COMPARISONS)), Result(timings, Work(1, 1, 0), Work(1e4, 1e3, 1)).as_json())
    store.save(f"map-{size_map.PANELS[0]}", [[0.5] + [2] * 15] * 6)
    report.write(store)
    text = (tmp_path / "speed.md").read_text("utf-8")
    cells = {cell.strip() for cell in text.split("|")}
    assert {"10.0×", "15.0×", "9× met; goal 12× MISSED", "50% sine", "6 of 96"} <= cells
    assert {path.name for path in tmp_path.glob("*.png")} == {"speed.png", "map.png"}


def test_the_report_compares_memory_with_slower_baselines(tmp_path):
    key = next(key for key in COMPARISONS if key.startswith("sigreg"))
    mebibytes = {OURS: 4, CAREFUL: 2, EAGER: 800, COMPILED: 3}
    timings = {name: Timing("", [each], each << 20) for name, each in mebibytes.items()}
    store = Store(tmp_path)
    store.save(key, Result(timings, None, None).as_json())
    text = report.write(store)
    assert f"10× {EAGER} in memory met; 1× {COMPILED} in memory MISSED" in text
    assert {"800", "3"} <= {cell.strip() for cell in text.split("|")}
