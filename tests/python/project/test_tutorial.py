"""Runs docs/tutorial.md on the published ResNet-18 and real photos.

`make test-models` runs every step. PyTorch is too large for CI, so `make test-tutorial` replaces the first step, and no
other: it writes the same network with the same weights as ONNX. The full run holds that stand-in against the export.
"""

import json
import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import model_files  # noqa: F401 (it keeps downloads in the user's cache)
from manual import examples, run_example
from support import COMMAND, assert_close, build, make_model, node, random

pytestmark = pytest.mark.models

EXPORT, *LATER_STEPS = examples("tutorial.md")
CATS = range(281, 286)  # ImageNet's classes from "tabby" to "Egyptian cat"
PHOTOS = ("astronaut.png", "coffee.png", "rocket.jpg", "camera.png", "motorcycle_left.png", "grass.png")


def resnet18_from_weights():
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes = []

    def add(op, *inputs, **attributes):
        nodes.append(node(op, list(inputs), f"t{len(nodes)}", **attributes))
        return nodes[-1].output[0]

    def layer(x, conv, norm, stride):
        x = add("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[weights[f"{conv}.weight"].shape[-1] // 2] * 4)
        return add(
            "BatchNormalization", x, *(f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        )

    x = add(
        "MaxPool", add("Relu", layer("image", "conv1", "bn1", 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    )
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        shortcut = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride == 2 else x
        x = add("Relu", layer(x, f"{block}.conv1", f"{block}.bn1", stride))
        x = add("Relu", add("Add", layer(x, f"{block}.conv2", f"{block}.bn2", 1), shortcut))
    x = add("Flatten", add("GlobalAveragePool", x))
    nodes.append(node("Gemm", [x, "fc.weight", "fc.bias"], "scores", transB=1))
    return make_model(nodes, {"image": (np.float32, ["batch", 3, 224, 224])}, "scores", weights)


@pytest.fixture(autouse=True)
def folder_with_photos(device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STOKER_DEVICE", device)
    monkeypatch.setenv("PATH", str(Path(COMMAND).parent), prepend=os.pathsep)
    data = Path(find_spec("skimage").origin).with_name("data")
    Image.open(data / "chelsea.png").save("cat.jpg")
    Path("photos").mkdir()
    for name in PHOTOS:
        shutil.copy(data / name, "photos")


def follow_later_steps(capfd):
    """The shell's steps share the variable that the first of them sets."""
    preparation = LATER_STEPS[0][1].splitlines()[0]
    cats = [json.loads(Path("labels.json").read_text())[index] for index in CATS]
    for language, code in LATER_STEPS:
        capfd.readouterr()
        run_example(language, f"{preparation}\n{code}" if language == "sh" else code, {})
        printed = capfd.readouterr()
        if "labels" in code:
            best = next((line for line in printed.out.splitlines() if line.startswith("  class")), printed.out)
            assert any(cat in best for cat in cats), printed.out
        if "--calibrate" in code:
            assert "in int8 precision" in printed.err


def test_from_pytorch(capfd):
    run_example(*EXPORT, {})
    inputs = {"image": random(1, 3, 224, 224)}
    assert_close(build(resnet18_from_weights(), "cpu").run(inputs), build("resnet18.onnx", "cpu").run(inputs))
    follow_later_steps(capfd)


def test_from_the_weights(capfd):
    onnx.save(resnet18_from_weights(), "resnet18.onnx")
    Path("labels.json").write_text(json.dumps([f"<{index}>" for index in range(1000)]))
    follow_later_steps(capfd)
