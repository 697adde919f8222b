"""What can be known of the CUDA back end without a GPU: it compiles for every family, and it runs in the simulator."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import ROOT, build, parse, random

KERNELS = ROOT / "src/cuda"


def includes(path):
    return set(re.findall(r'#include "(.*)"', path.read_text()))


def skeletons(for_hopper):
    """The files that define a kernel, and that are for Hopper alone or else for any GPU."""
    found = [
        path for path in KERNELS.rglob("*.cuh") if re.search(r"^(KERNEL|extern .C.)", path.read_text(), re.MULTILINE)
    ]
    return {path.name for path in found if ("sm90.cuh" in includes(path)) == for_hopper}


def model_with_every_skeleton():
    return parse(
        """(float[1,3,16,16] image, float[1,2,24,16] q, double[1,1,4,8] d, double[8,8] m, float[40,6] x, int64[40,6] at,
            float[1,5,4] boxes, float[1,1,5] scores, float[4,3,160,32] photos, float[200,600] long_rows,
            float[1,N,4] many_boxes, float[1,1,N] many_scores, float[N] line, int64[N] places_on_line)
        => (float[?,?,?,?] features, float[?,?,?,?] attended, double[?,?,?,?] wide, float[?,?] sums, float[?,?] normal,
            float[?,?] running, float[?,?] scattered, float[?,?] best, int64[?,?] kept,
            float[?,?,?,?] pooled, float[?,?] top, int64[?,?] many_kept, float[?] binned) {
            halved = Conv<strides=[2,2]>(photos, stem_weights)  pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(halved)
            stem = Conv(image, stem_weights)
            spread = Conv<group=16, pads=[1,1,1,1]>(stem, spread_weights)
            mean = GlobalAveragePool(spread)  squeezed = Conv(mean, squeeze)  hidden = Relu(squeezed)
            excited = Conv(hidden, excite)  gate = Sigmoid(excited)  gated = Mul(spread, gate)
            mixed = Conv(gated, mix)
            grown = ConvTranspose<strides=[2,2]>(mixed, grow)
            features = LpPool<kernel_shape=[2,2]>(grown)
            attended = Attention(q, q, q)
            product = MatMul(d, m)  wide = Attention(product, d, d)
            sums = ReduceSum(x, first)  normal = Softmax(x)  running = CumSum(x, zero)
            scattered = ScatterElements(x, at, x)
            best, places = TopK(x, two)  top, ranks = TopK(long_rows, two)
            kept = NonMaxSuppression(boxes, scores, two, overlap)
            many_kept = NonMaxSuppression(many_boxes, many_scores, two, overlap)
            binned = ScatterElements<reduction="add">(line, places_on_line, line)
        }""",
        opset=23,
        stem_weights=random(16, 3, 3, 3),
        spread_weights=random(16, 1, 3, 3),
        squeeze=random(4, 16, 1, 1),
        excite=random(16, 4, 1, 1),
        mix=random(32, 16, 1, 1),
        grow=random(32, 8, 2, 2),
        first=[0],
        zero=0,
        two=[2],
        overlap=np.float32(0.5),
    )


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
