"""What can be known of the CUDA back end without a GPU: it compiles for every family, and it runs in the simulator."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from routine_models import model_with_every_skeleton
from support import ROOT, build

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
@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_90", "sm_120"])
def test_every_skeleton_compiles(target, tmp_path, monkeypatch):
    if "STOKER_SIMULATOR" in os.environ:
        pytest.skip("the simulator's NVRTC stops before machine code")
    monkeypatch.setenv("STOKER_DUMP_KERNELS", str(tmp_path))
    engine = build(model_with_every_skeleton(), "cpu", targets=target, precision="fp16")
    assert target in [plan["target"] for plan in engine.inspect()["plans"]]

    compiled = {name for path in tmp_path.glob("*.cu") for name in includes(path)}
    assert not skeletons(for_hopper=target == "sm_90") - compiled, "add a layer that uses it to the model above"


# A few cases for each family. `make test-sim` runs them all.
SAMPLES = {
    "sm_90": "test_fast_kernels and (19-64-64 or 1-520-100 or 7-2-pool0 or 136-22 or 37-2-40 or sure_gains or shape2-48 or shape2-40)",
    "sm_80": "test_gpu_products and (fp16-ragged or tf32-transposed_ragged or (gated_input and bf16) or fp32-3-4100)",
    "sm_89": "test_fp8 or test_a_deep_product or test_non_zero_of_any or test_scatter_of_rows or without_scratch",
    "sm_75:40": "test_gpu_products and (fp16-deep or fp16-few_channels or half_operands) or zero3-144",
    "sm_86": "test_round_trips",
}


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize("gpu", SAMPLES)
def test_kernels_run_in_the_simulator(gpu, device):
    if device == "cuda":
        pytest.skip("the whole suite is running on a GPU")
    files = [
        str(Path(__file__).parent / name)
        for name in (
            "test_fast_kernels.py",
            "test_gpu_products.py",
            "../passes/test_quantized.py",
            "test_long_operators.py",
            "test_round_trips.py",
        )
    ]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "--simulate",
        gpu,
        "-k",
        SAMPLES[gpu],
        *files,
    ]
    environment = os.environ | {"STOKER_TEST_EFFORT": "0"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
