"""Real models against ONNX Runtime, each at several shapes from one engine. `make test-models` runs these.

STOKER_TEST_MODELS    the folder that keeps the exports; by default `models` in the build folder
STOKER_TEST_WEIGHTS   `real` downloads published weights; `seeded` takes smaller networks and needs no network.
                      The default is `real` on the CPU and `seeded` on CUDA.
"""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest

import stoker
from support import BUILD, build, onnxruntime

pytestmark = pytest.mark.models

FOLDER = Path(os.environ.get("STOKER_TEST_MODELS") or BUILD / "models")
ENVIRONMENT = dict(os.environ)  # before the tests redirect the user's cache, where downloads are kept
TOLERANCE = 1e-4

SEEDED_ONLY = "mnist resnet50 efficientnet_b2 yolov4_tiny bert_base vit_b16 yolov8 unet lstm".split()
PUBLISHED = "distilbert gpt2 t5_encoder t5_decoder whisper_encoder whisper_decoder detr dinov2 wav2vec2".split()
CASES = [f"{name}-{exporter}" for name in SEEDED_ONLY + PUBLISHED for exporter in ("torchscript", "dynamo")]
CASES += ["mask_rcnn-torchscript", "keras-tf2onnx"]  # torch.export cannot trace torchvision's Mask R-CNN


@pytest.fixture(scope="session")
def weights(device):
    return os.environ.get("STOKER_TEST_WEIGHTS") or ("real" if device == "cpu" else "seeded")


@pytest.fixture
def download(weights):
    if weights != "real":
        pytest.skip("needs published weights")

    def fetch(repository, file):
        script = "import sys, huggingface_hub; print(huggingface_hub.hf_hub_download(*sys.argv[1:]))"
        return subprocess.check_output(
            [sys.executable, "-c", script, repository, file], env=ENVIRONMENT, text=True
        ).strip()

    return fetch


def folder_of(case, weights):
    return FOLDER / f"{case}-{'seeded' if case.split('-')[0] not in PUBLISHED else weights}"


def export(*folders):
    missing = [folder.name for folder in folders if not folder.exists()]
    if missing:
        script = Path(__file__).with_name("export.py")
        subprocess.run([sys.executable, script, FOLDER, *missing], env=ENVIRONMENT, check=True)


def exported(folder):
    assert folder.exists(), folder.with_suffix(".log").read_text()
    return folder / "model.onnx"


def can_export(case):
    return "tf2onnx" not in case or find_spec("tf2onnx")


@pytest.fixture(scope="session")
def exports(request, weights):
    """Exports all the selected cases at once."""
    selected = (item.callspec.params.get("case") for item in request.session.items if hasattr(item, "callspec"))
    export(*(folder_of(case, weights) for case in selected if case in CASES and can_export(case)))


def relative_error(found, expected):
    return np.linalg.norm(found.astype(np.float64) - expected) / (np.linalg.norm(expected.astype(np.float64)) or 1)


def compare(engine, session, feeds, tolerance=TOLERANCE):
    """Checks the relative error of each output, and that no shape after the first needed a plan of its own."""
    assert len(feeds) >= 2
    for feed in feeds:
        found = engine.run(feed)
        for output, expected in zip(session.get_outputs(), session.run(None, feed), strict=True):
            result = found[output.name]
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape), output.name
            assert relative_error(result, expected) <= tolerance, output.name
    assert len(engine.inspect()["plans"]) == 1


def open_session(path, level="ORT_ENABLE_ALL", save_to=""):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(save_to)
    return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])


def feeds_in(folder):
    return [dict(np.load(path)) for path in sorted(folder.glob("inputs-*.npz"))]


def is_allowed(session, feed):
    """An exporter may have fixed a size that it was asked to leave open."""
    sizes = (pair for port in session.get_inputs() for pair in zip(port.shape, feed[port.name].shape, strict=True))
    return all(declared == size for declared, size in sizes if isinstance(declared, int))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.usefixtures("exports")
def test_agrees_with_onnx_runtime(device, weights, case):
    folder = folder_of(case, weights)
    if not folder.exists() and not can_export(case):
        pytest.skip("needs tensorflow and tf2onnx")
    session = open_session(exported(folder))
    compare(build(exported(folder), device), session, [feed for feed in feeds_in(folder) if is_allowed(session, feed)])


@pytest.mark.parametrize("name", ["distilbert", "gpt2", "unet"])
def test_models_as_onnx_runtimes_optimizer_leaves_them(device, name, tmp_path):
    folder, optimized = FOLDER / f"{name}-torchscript-seeded", tmp_path / "optimized.onnx"
    export(folder)
    session = open_session(exported(folder), "ORT_ENABLE_EXTENDED", optimized)
    assert any(node.domain == "com.microsoft" for node in onnx.load(optimized).graph.node)
    compare(build(optimized, device), session, feeds_in(folder))


def test_minilm_at_several_lengths(device, download):
    path = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    feeds = []
    for batch, length in ((1, 7), (3, 40), (1, 128), (2, 1)):
        ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
        mask = (np.arange(length) <= length // np.arange(1, batch + 1)[:, None]).astype(np.int64)
        feeds.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    compare(build(path, device), open_session(path), feeds)


def test_a_piper_voice_with_its_noise_off(device, download):
    import in_float64

    path = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    feeds = []
    for length in (9, 25):
        phonemes = np.random.default_rng(length).integers(14, 60, (1, length))
        feeds.append({"input": phonemes, "input_lengths": np.int64([length]), "scales": np.float32([0, 1, 0])})
    # The model amplifies rounding so much that ONNX Runtime's own error can exceed the tolerance.
    engine, session = build(path, device), open_session(path)
    their_error = 0
    for feed, [exact] in zip(feeds, in_float64.evaluate(path, feeds), strict=True):
        assert relative_error(engine.run(feed)["output"], exact) <= TOLERANCE
        their_error = max(their_error, relative_error(session.run(None, feed)[0], exact))
    compare(engine, session, feeds, TOLERANCE + their_error)


CLASSIFY = """
import sys, numpy, stoker
print(*stoker.load(sys.argv[1], device=sys.argv[2]).run({"input": numpy.load(sys.argv[3])})["output"].argmax(1))
"""


@pytest.mark.parametrize("name", ["timm_resnet50", "timm_resnet18"])
def test_a_saved_classifier_names_real_photos_in_another_process(device, weights, name, tmp_path):
    if weights != "real":
        pytest.skip("needs published weights")
    from PIL import Image, ImageOps
    from skimage import data

    folder = FOLDER / f"{name}-torchscript-real"
    export(folder)
    engine = stoker.build(exported(folder), device=device, precision=None if device == "cpu" else "fp16")
    engine.save(tmp_path / "classifier.engine")

    photos = np.stack([ImageOps.fit(Image.fromarray(photo), (224, 224)) for photo in (data.chelsea(), data.coffee())])
    batch = (photos / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.save(tmp_path / "photos.npy", np.ascontiguousarray(batch.transpose(0, 3, 1, 2), np.float32))
    command = [sys.executable, "-c", CLASSIFY, tmp_path / "classifier.engine", device, tmp_path / "photos.npy"]
    cat, coffee = map(int, subprocess.check_output(command).split())
    tabby, tiger_cat, egyptian_cat, espresso = 281, 282, 285, 967
    assert cat in (tabby, tiger_cat, egyptian_cat)
    assert coffee == espresso
