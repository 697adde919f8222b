"""INT8 from calibration with published weights, on real photos and text.

With `-s`, it prints the figures of bench/results/accuracy-int8-*.csv.
"""

import io
from contextlib import redirect_stdout
from pathlib import Path
from pydoc_data.topics import topics
from types import SimpleNamespace

import numpy as np
import pytest

import stoker
from export import export
from model_files import FOLDER, open_session, relative_error
from support import build

pytestmark = pytest.mark.models

PHOTOS = (
    ("astronaut", "coffee", "rocket", "brick", "camera", "immunohistochemistry"),
    ("chelsea", "stereo_motorcycle", "hubble_deep_field", "gravel", "coins", "retina"),
)
CROPS_OF_EACH = 8
BATCH = 8


def crops(names, each=CROPS_OF_EACH, batch=BATCH):
    """Batches of squares from a third of a photo's shorter side up to all of it, prepared as for ImageNet."""
    from PIL import Image
    from skimage import data

    generator, squares = np.random.default_rng(0), []
    for name in names:
        pixels = getattr(data, name)()
        photo = Image.fromarray(pixels[0] if isinstance(pixels, tuple) else pixels).convert("RGB")
        for _ in range(each):
            side = generator.integers(min(photo.size) // 3, min(photo.size))
            left, top = (generator.integers(size - side) for size in photo.size)
            squares.append(photo.resize((224, 224), box=(left, top, left + side, top + side)))
    prepared = (np.stack(squares) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    batches = np.split(np.ascontiguousarray(prepared.transpose(0, 3, 1, 2), np.float32), len(squares) // batch)
    return [{"input": images} for images in batches]


def quantized_by_onnx_runtime(path, batches, method, destination):
    """With unsigned activations and zero points, so that every tensor has all 256 codes."""
    from onnxruntime import quantization

    feeds = iter(batches)
    with redirect_stdout(io.StringIO()):
        quantization.quantize_static(
            path,
            destination,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            calibrate_method=getattr(quantization.CalibrationMethod, method),
        )
    return open_session(destination, "ORT_DISABLE_ALL")  # its integer kernels may saturate, and add errors of their own


@pytest.mark.parametrize("half", [0, 1])
def test_resnet18_is_no_less_accurate_than_onnx_runtimes(device, weights, half, tmp_path):
    if weights != "real":
        pytest.skip("needs published weights")
    path = export(FOLDER / "timm_resnet18-torchscript-real")
    samples, others = crops(PHOTOS[half]), crops(PHOTOS[1 - half])

    def logits(runtime):
        if isinstance(runtime, stoker.Engine):
            return np.concatenate([runtime.run(batch)["output"] for batch in others])
        return np.concatenate([runtime.run(None, batch)[0] for batch in others])

    expected = logits(open_session(path))

    def error_of(title, runtime):
        found = logits(runtime)
        error, agreed = relative_error(found, expected), np.sum(found.argmax(1) == expected.argmax(1))
        print(f"{title}: error {error:.4f}, the same class for {agreed} of {len(found)}", flush=True)
        return error

    ours = {}
    for method in ("minmax", "percentile", "entropy"):
        engine = build(path, device, precision="int8", calibration=samples, calibration_method=method)
        assert engine.inspect()["plans"][0]["precision"] == "int8"
        ours[method] = error_of(f"Stoker, {method}", engine)
    theirs = [
        error_of(f"ONNX Runtime, {method}", quantized_by_onnx_runtime(path, samples, method, tmp_path / "int8.onnx"))
        for method in ("MinMax", "Percentile", "Entropy")
    ]
    assert ours["minmax"] <= min(theirs)


def passages(repository, text, count):
    """A batch of 64 tokens from each of some evenly spaced places."""
    from transformers import AutoTokenizer

    tokenizer, text = AutoTokenizer.from_pretrained(repository), " ".join(text.split())
    starts = (len(text) // (count + 1) * (i + 1) for i in range(count))
    ids = np.array([tokenizer(text[i : i + 1500], truncation=True, max_length=64)["input_ids"] for i in starts])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def licence_and_manual(repository):
    licence = Path("/usr/share/common-licenses/GPL-3")
    if not licence.exists():
        pytest.skip("needs Debian's copy of the GPL")
    manual = " ".join(topics[name] for name in sorted(topics))
    return passages(repository, licence.read_text(), 8), passages(repository, manual, 6)


def in_int8_and_fp32(name, device, weights, samples, others):
    if weights != "real":
        pytest.skip("needs published weights")
    path = export(FOLDER / f"{name}-torchscript-real")
    engine = build(path, device, precision="int8", calibration=[samples])
    return next(iter(engine.run(others).values())), open_session(path).run(None, others)[0]


def test_dinov2_survives(device, weights):
    samples, others = (crops(names, 1, len(names))[0] for names in PHOTOS)
    error = relative_error(*in_int8_and_fp32("dinov2", device, weights, samples, others))
    print(f"DINOv2: error {error:.3f}")
    assert error <= 0.06


@pytest.mark.parametrize("name", ["timm_efficientnet_b0", "timm_mobilenetv3"])
def test_a_depthwise_network_survives(device, weights, name):
    samples, others = (crops(names, 2, 2 * len(names))[0] for names in PHOTOS)
    error = relative_error(*in_int8_and_fp32(name, device, weights, samples, others))
    print(f"{name}: error {error:.3f}")
    assert error <= 0.17


@pytest.mark.parametrize(
    ("name", "repository", "most"),
    [
        ("distilbert", "distilbert/distilbert-base-uncased", 0.035),
        ("minilm", "sentence-transformers/all-MiniLM-L6-v2", 0.06),
    ],
)
def test_a_text_encoder_survives(device, weights, name, repository, most):
    error = relative_error(*in_int8_and_fp32(name, device, weights, *licence_and_manual(repository)))
    print(f"{name}: error {error:.3f}")
    assert error <= most


def test_gpt2_survives(device, weights):
    feeds = licence_and_manual("openai-community/gpt2")
    for feed in feeds:
        rows, length = feed["input_ids"].shape
        feed["position_ids"] = np.tile(np.arange(length), (rows, 1))
        empty = np.zeros((rows, 12, 0, 64), np.float32)
        feed |= {f"past.{layer}.{part}": empty for layer in range(12) for part in ("key", "value")}

    def perplexity(logits):
        chosen = np.take_along_axis(logits[:, :-1], feeds[1]["input_ids"][:, 1:, None], 2)
        return np.exp(np.log(np.exp(logits[:, :-1] - chosen).sum(2)).mean())

    found, expected = map(perplexity, in_int8_and_fp32("gpt2", device, weights, *feeds))
    print(f"GPT-2: perplexity {found:.2f}, against {expected:.2f}")
    assert found <= 1.03 * expected
