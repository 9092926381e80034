import sys

import pytest

import genfast


@pytest.fixture(
    params=["triton-interpreted"]
    + ["cuda-emulated"] * getattr(sys.modules.get("genfast._cuda"), "emulated", False)
)
def emulated(request):
    """The name of a GPU back end that runs on the host. test_builds.py adds the CUDA one."""
    name = request.param.partition("-")[0]
    if name == "triton":
        request.getfixturevalue("triton_interpreter")
    with genfast.backend(name):
        yield name
