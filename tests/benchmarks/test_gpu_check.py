"""`make gpu-check`, without a GPU."""

import json
import math
import sys
import time
from unittest import mock

import pytest

from benchmarks.gpu import check, measure, models, report, speed, steps, timing
from tests.gen.training.recorded_graph import stand_in_for_cuda
from tests.support.programs import has_triton, needs, run


@pytest.mark.kernels
@pytest.mark.slow
@has_triton
@needs("make", "cmake", "ninja")
def test_rehearsal_of_the_gpu_check(tmp_path):
    run("make", "gpu-check", f"PYTHON={sys.executable}", f"OUT={tmp_path}", "ARGS=--rehearse")
    found = json.loads((tmp_path / "report.json").read_text())["steps"]
    tables = {step["step"]: step["table"] for step in found}
    assert all(tables[name] for name in check.CHECKS if name != "tests")
    errors = {(line["contender"], line["products"]): line["error"] for line in tables["speed"]}
    assert errors["compile one-wave", "bfloat16"] > 1e-4 > errors["genfast triton", "float32"]
    assert "say nothing about a GPU" in (tmp_path / "report.md").read_text()


def test_the_gpu_check_can_train(triton_interpreter):
    """The trainer is not among the sources whose change repeats the whole rehearsal."""
    lines = list(measure.training(timing.Bench(rehearse=True, compile_only=False)))
    assert [line["CUDA graphs"] for line in lines] == ["no", "yes"]
    assert all(math.isfinite(line["largest error in a mode's share"]) for line in lines)


def test_what_models_call_must_be_as_accurate_as_pytorch(triton_interpreter, monkeypatch):
    right = next(model for model in models.workloads(True) if model.precision == "bfloat16")
    wrong = right._replace(ours=lambda **inputs: 1.05 * right.ours(**inputs))
    monkeypatch.setattr(models, "workloads", lambda rehearse: [right, wrong])
    lines = list(models.models(timing.Bench(rehearse=True, compile_only=False)))
    assert ["failure" in line for line in lines] == [False, False, False, True]
    assert ["vs best peer" in line for line in lines] == [False, True, False, False]


def test_the_chosen_checks_come_in_order_of_value_and_share_the_time(tmp_path):
    def order(plan):
        return list(dict.fromkeys(stage.check for stage in plan))

    whole, some = (
        check.stages(only, False, tmp_path) for only in (check.CHECKS, ["tiles", "speed"])
    )
    assert order(whole) == ["build", *check.CHECKS]
    assert order(whole)[1:4] == ["values", "speed", "training"]
    assert order(some) == ["build", "speed", "tiles"]
    for plan in whole, some:
        ends = check.ends(plan, check.SECONDS)
        assert ends == sorted(set(ends))
        assert ends[-1] == check.SECONDS < 600


def test_the_tests_that_the_check_names_exist(tmp_path):
    plan = check.stages(["tests"], False, tmp_path)
    commands = {step.name: step.command for stage in plan for step in stage.steps}
    for name in "Gaussian processes", "NCCL":
        listed = run(*commands[name], "--collect-only")
        assert "::test_" in listed


def test_the_parts_of_a_measurement_cover_it_once():
    parts = [timing.Bench(False, False, (k, 5)).mine(speed.LOSSES) for k in range(5)]
    assert sorted(loss for part in parts for loss in part) == sorted(speed.LOSSES)


def test_a_target_counts_the_best_peer_in_any_precision_and_in_a_graph():
    ours = {"error": 1e-7, "ms": 2.0, "ms in a graph": 1.0}
    theirs = [{"error": 1e-7, "ms": 9.0}, {"error": 1e-2, "ms": 8.0, "ms in a graph": 3.0}]
    assert list(speed.ratios(ours, theirs, 4).values()) == [3, 9, 4, "4× MISSED"]
    assert speed.ratios(ours, theirs, 3)["target"] == "3× met"
    assert speed.ratios(ours, [*theirs, {"failure": "no memory"}], 3)["target"] == "not judged"
    assert speed.ratios({"failure": "wrong"}, theirs, 3) == {}


def test_wrong_values_of_ours_are_not_timed():
    bench = timing.Bench(rehearse=True, compile_only=False)
    right = timing.ours(problem := bench.problem("ball_hinge_loss", 40, 2, 70), "reference")
    wrong = right._replace(function=lambda **inputs: 1.01 * right.function(**inputs))
    assert list(bench.time(problem, right)) == ["error", "ms"]
    assert list(bench.time(problem, wrong)) == ["failure"]
    assert bench.time(problem, wrong._replace(backend=None))["error"] == pytest.approx(0.01, 1e-2)


def test_a_contender_is_checked_and_timed_in_a_graph_too(monkeypatch):
    graphs = stand_in_for_cuda(monkeypatch)
    monkeypatch.setattr(timing.Bench, "device", "cpu")
    monkeypatch.setattr(timing.Bench, "wait", mock.Mock())
    monkeypatch.setattr(timing, "_capturable_stream", mock.Mock())
    monkeypatch.setattr(timing, "_SECONDS", 1e-6)
    bench = timing.Bench(rehearse=False, compile_only=False)
    contender = timing.ours(problem := bench.problem("generator_loss", 40, 2, 70), "cpu")
    assert list(bench.time(problem, contender)) == ["error", "ms", "ms in a graph"]
    assert graphs[0].replays > 1
    monkeypatch.setattr(type(graphs[0]), "replay", mock.Mock())
    assert "relative error nan" in bench.time(problem, contender)["failure"]


_PRINTING = """echo '{"ms": 1}'; echo '{"broken}';"""


def test_a_step_that_goes_wrong_keeps_what_it_printed():
    commands = ["sh", "-c", _PRINTING + "exit 1"], ["sh", "-c", _PRINTING + "sleep 60"], ["no-such"]
    plan = [steps.Step("step", command) for command in commands]
    list(steps.run(plan, time.monotonic() + 3, 2))
    assert [(step.result.outcome.split(":")[0], step.result.table) for step in plan] == [
        ("failed", [{"ms": 1}]),
        ("ran out of time", [{"ms": 1}]),
        ("could not start", []),
    ]


def test_a_result_is_reported_while_its_step_runs(tmp_path):
    plan = [steps.Step(name, ["sh", "-c", _PRINTING + "sleep 60"]) for name in ("first", "second")]
    news = steps.run(plan, time.monotonic() + 60, 1)
    next(result for result in news if result.table)
    report.write(tmp_path, [step.result for step in plan], rehearse=False)
    news.close()
    found = json.loads((tmp_path / "report.json").read_text())["steps"]
    assert [(step["outcome"], step["table"]) for step in found] == [
        ("running", [{"ms": 1}]),
        ("not started", []),
    ]
