"""`make gpu-check`, without a GPU."""

import json
import sys
import time

import pytest

from benchmarks.gpu import check, measure
from tests.support.programs import has_triton, needs, run


@pytest.mark.kernels
@pytest.mark.slow
@has_triton
@needs("make", "cmake", "ninja")
def test_rehearsal_of_the_gpu_check(tmp_path):
    run("make", "gpu-check", f"PYTHON={sys.executable}", f"OUT={tmp_path}", "ARGS=--rehearse")
    steps = {
        step["step"]: step for step in json.loads((tmp_path / "report.json").read_text())["steps"]
    }
    assert all(
        steps[name]["table"]
        for name in ("speed", "signs", "memory", "crossover", "tiles", "training")
    )
    assert "say nothing about a GPU" in (tmp_path / "report.md").read_text()


def test_the_gpu_check_can_train(triton_interpreter):
    """The trainer is not among the sources whose change repeats the whole rehearsal."""
    (line,) = measure.training(measure.Bench(rehearse=True, compile_only=False))
    assert list(line) == ["back end", "seconds", "largest error in a mode's share"]


def test_a_step_of_the_gpu_check_that_goes_wrong_keeps_what_it_printed():
    def outcome(*command):
        result = check.run(check.Step("step", list(command), 3), time.monotonic() + 60)
        return result["outcome"].split(":")[0], result["table"]

    printing = """echo '{"ms": 1}';"""
    assert outcome("sh", "-c", printing + "exit 1") == ("failed", [{"ms": 1}])
    assert outcome("sh", "-c", printing + "sleep 60") == ("ran out of time", [{"ms": 1}])
    assert outcome("no-such-program") == ("could not start", [])
