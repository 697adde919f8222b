"""What can be known of the CUDA back end without a GPU: it compiles for every family, and it runs in the simulator."""

import os
import re
import subprocess
import sys

import pytest

from routine_models import MODELS, decoder_layer, model_with_every_skeleton, recurrent_layers
from support import ROOT, build, random

KERNELS = ROOT / "src/cuda"


def includes(path):
    return set(re.findall(r'#include "(.*)"', path.read_text()))


def skeletons(for_hopper):
    """The files that define a kernel, and that are for Hopper alone or else for any GPU."""
    found = [
        path for path in KERNELS.rglob("*.cuh") if re.search(r"^(KERNEL|extern .C.)", path.read_text(), re.MULTILINE)
    ]
    return {path.name for path in found if ("sm90.cuh" in includes(path)) == for_hopper}


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_87", "sm_90", "sm_100", "sm_120"])
def test_every_skeleton_compiles(target, tmp_path, monkeypatch):
    if "STOKER_SIMULATOR" in os.environ:
        pytest.skip("the simulator's NVRTC stops before machine code")
    monkeypatch.setenv("STOKER_DUMP_KERNELS", str(tmp_path))
    for make in model_with_every_skeleton, decoder_layer, recurrent_layers:
        engine = build(make(), "cpu", targets=target, precision="fp16")
        assert target in [plan["target"] for plan in engine.inspect()["plans"]]

    compiled = {name for path in tmp_path.glob("*.cu") for name in includes(path)}
    missed = skeletons(for_hopper=target == "sm_90") - compiled
    assert not missed, "add a layer that uses it to one of these models"


@pytest.mark.smoke(None)
@pytest.mark.parametrize("family", ["hopper", "tma", "portable"])
@pytest.mark.parametrize("make", MODELS)
def test_every_routine_runs(device, make, family, monkeypatch):
    """Tuning also holds each candidate against the general kernel."""
    if device != "cuda" or "STOKER_SIMULATOR" in os.environ:
        pytest.skip("needs a real GPU")
    monkeypatch.setenv("STOKER_CUDA_FAMILY", family)
    for effort in 0, 1:
        messages = []
        engine = build(
            make(), device, precision="fp16", effort=effort, log=lambda _, text, to=messages: to.append(text)
        )
        assert not [message for message in messages if "wrong result" in message or "left out" in message]
        shapes = {port.name: [size if isinstance(size, int) else 300 for size in port.shape] for port in engine.inputs}
        report = engine.verify(
            {port.name: random(*shapes[port.name], dtype=port.dtype, low=0, high=4) for port in engine.inputs}
        )
        assert report["ok"], report


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize("gpu", ["sm_75:40", "sm_80", "sm_86", "sm_89", "sm_90"])
def test_the_smoke_tests_pass_in_the_simulator(gpu, device):
    """`make test-sim` runs all the others there too."""
    if device == "cuda":
        pytest.skip("the whole suite is running on a GPU")
    files = [path for path in ROOT.glob("tests/python/*/test_*.py") if "smoke(" in path.read_text()]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--smoke", "--simulate", gpu, *files]
    environment = os.environ | {"STOKER_TEST_EFFORT": "0"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert " passed" in result.stdout
