"""Five situations that end in a null engine elsewhere. Each engine is loaded by another process than built it."""

import numpy as np
import onnx
import pytest

import engine_files as files
import stoker
from support import assert_close, build, make_model, node, parse, random, reference


def through_a_file(model, device, inputs, tmp_path, change=lambda file: file, **options):
    path = tmp_path / "model.engine"
    path.write_bytes(change(build(model, device, **options).serialize()))
    return files.run_elsewhere(path, inputs, device=device)


def test_an_operator_that_is_a_plugin_elsewhere_needs_no_registration(device, tmp_path):
    text = "(float[N,3,6,6] x) => (float[N,3,6,6] y) { y = InstanceNormalization(x, scale, bias) }"
    model, inputs = parse(text, scale=random(3), bias=random(3)), {"x": random(2, 3, 6, 6)}
    outputs, log = through_a_file(model, device, inputs, tmp_path)
    assert_close(outputs, reference(model, inputs))
    assert not log


def test_an_efficientnet_block_builds(device, tmp_path):
    text = """(float[N,8,9,9] x) => (float[N,8] y) {
        padded = Pad(x, pads)
        d = Conv<group = 8, strides = [2, 2]>(padded, depthwise)
        n = BatchNormalization(d, gamma, beta, mean, variance)
        s = Sigmoid(n)  swish = Mul(n, s)
        pooled = GlobalAveragePool(swish)  e = Conv(pooled, excite)  gate = Sigmoid(e)  gated = Mul(swish, gate)
        last = GlobalAveragePool(gated)  y = Flatten(last)
    }"""
    weights = {name: random(8) for name in ("gamma", "beta", "mean")} | {"variance": np.abs(random(8))}
    weights |= {"pads": [0, 0, 0, 0, 0, 0, 1, 1], "depthwise": random(8, 1, 3, 3), "excite": random(8, 8, 1, 1)}
    model, inputs = parse(text, opset=11, **weights), {"x": random(2, 8, 9, 9)}
    assert_close(through_a_file(model, device, inputs, tmp_path)[0], reference(model, inputs))


def test_a_model_that_cannot_be_built_lists_all_its_problems(device):
    nodes = [
        node("Mystery", "x", "a", name="first", domain="vendor"),
        node("Mystery", "a", "b", name="second", domain="vendor"),
        node("Riddle", "b", "y", name="third", domain="other"),
    ]
    with pytest.raises(stoker.Error) as caught:
        build(make_model(nodes, {"x": random(2)}, {"y": random(2)}), device)
    for word in ("Mystery", "vendor", "first", "second", "Riddle", "other", "third", "2 nodes"):
        assert word in str(caught.value)


def test_a_tf2onnx_export_needs_no_profile_workspace_or_console(device, tmp_path, monkeypatch):
    nodes = [
        node("Transpose", "input:0", "nchw:0", perm=[0, 3, 1, 2]),
        node("Conv", "nchw:0 kernel:0", "conv:0", pads=[1, 1, 1, 1]),
        node("Transpose", "conv:0", "nhwc:0", perm=[0, 2, 3, 1]),
        node("Reshape", "nhwc:0 shape:0", "flat:0"),
        node("Softmax", "flat:0", "dense/Softmax:0"),
    ]
    weights = {"kernel:0": random(4, 3, 3, 3), "shape:0": np.array([-1, 256], np.int64)}
    ports = {"input:0": (np.float32, ["unk__7", 8, 8, 3])}, {"dense/Softmax:0": (np.float32, ["unk__8", 256])}
    model, inputs = make_model(nodes, *ports, weights, opset=9), {"input:0": random(5, 8, 8, 3)}
    model.ir_version = 4
    monkeypatch.setenv("STOKER_LOG_FILE", str(tmp_path / "log"))
    outputs, _ = through_a_file(model, device, inputs, tmp_path, workspace_limit=1 << 20)
    assert_close(outputs, reference(model, inputs))
    with pytest.raises(stoker.Error):
        stoker.load(tmp_path / "absent.engine")
    log = (tmp_path / "log").read_text()
    assert "tuned for unk__7=1" in log and "error: cannot read" in log


def test_a_detector_with_nms_loads_in_another_release(device, tmp_path):
    results = ["count", "kept_boxes", "kept_scores", "kept_classes"]
    settings = {"shareLocation": 1, "backgroundLabelId": -1, "numClasses": 1, "topK": 3, "keepTopK": 2}
    settings |= {"scoreThreshold": 0.1, "iouThreshold": 0.5, "isNormalized": 1, "clipBoxes": 1}
    nms = node("BatchedNMSDynamic_TRT", "boxes scores", results, **settings)
    ports = {"boxes": (np.float32, ["N", 3, 1, 4]), "scores": (np.float32, ["N", 3, 1])}
    model = make_model([nms], ports, {}, opset=12)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in results)
    boxes = np.array([[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.45], [0.6, 0.6, 1, 1]], np.float32)
    inputs = {"boxes": boxes.reshape(1, 3, 1, 4), "scores": np.array([[[0.9], [0.8], [0.7]]], np.float32)}

    outputs, log = through_a_file(model, device, inputs, tmp_path, files.from_another_build)
    assert outputs["count"].item() == 2
    assert_close(outputs["kept_boxes"][0], boxes[[0, 2]])
    assert sum("recompiling" in line for line in log) == 1


def test_a_program_with_its_own_file_code_learns_what_it_did_wrong(device, tmp_path):
    model, inputs = parse("(float[N] x) => (float[N] y) { y = Neg(x) }"), {"x": random(4)}
    assert_close(through_a_file(model, device, inputs, tmp_path)[0], {"y": -inputs["x"]})
    with pytest.raises(AssertionError, match="text mode"):
        through_a_file(model, device, inputs, tmp_path, lambda file: file.replace(b"\n", b"\r\n"))
    with pytest.raises(AssertionError, match="truncated"):
        through_a_file(model, device, inputs, tmp_path, lambda file: file[: file.index(0)])
