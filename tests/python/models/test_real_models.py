"""Real models against ONNX Runtime, each at several shapes from one engine. `make test-models` runs these.

STOKER_TEST_MODELS    the folder that keeps the exports; by default `models` in the build folder
STOKER_TEST_WEIGHTS   `real` downloads published weights; `seeded` takes smaller networks and downloads nothing.
                      The default is `real` on the CPU and `seeded` on CUDA.
"""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import onnx
import pytest

import stoker
from export import export
from model_files import FOLDER, open_session, relative_error
from round_trips import count_reads
from support import build

pytestmark = pytest.mark.models

TOLERANCE = 1e-4

SEEDED_ONLY = "mnist resnet50 efficientnet_b2 yolov4_tiny bert_base vit_b16 yolov8 unet lstm".split()
PUBLISHED = "distilbert gpt2 t5_encoder t5_decoder whisper_encoder whisper_decoder detr dinov2 wav2vec2".split()
CASES = [f"{name}-{exporter}" for name in SEEDED_ONLY + PUBLISHED for exporter in ("torchscript", "dynamo")]
CASES += ["mask_rcnn-torchscript", "keras-tf2onnx"]  # torch.export cannot trace torchvision's Mask R-CNN
SIZES_DEPEND_ON_DATA = ["mask_rcnn-torchscript"]


@pytest.fixture
def download(weights):
    """Without `real` weights, it finds only what has been downloaded before."""
    import huggingface_hub

    def fetch(repository, file):
        if weights == "real":
            return huggingface_hub.hf_hub_download(repository, file)
        return huggingface_hub.try_to_load_from_cache(repository, file) or pytest.skip("needs published weights")

    return fetch


def folder_of(case, weights):
    return FOLDER / f"{case}-{'seeded' if case.split('-')[0] not in PUBLISHED else weights}"


@pytest.fixture
def compare(device, tmp_path):
    """Checks the relative error of each output, and that no shape needed a plan of its own or a trip to the host."""

    def check(engine, session, feeds, tolerance=TOLERANCE, reads_sizes=False):
        assert len(feeds) >= 2
        for feed in feeds:
            found = engine.run(feed)
            for output, expected in zip(session.get_outputs(), session.run(None, feed), strict=True):
                result = found[output.name]
                assert (result.dtype, result.shape) == (expected.dtype, expected.shape), output.name
                error = relative_error(result, expected)
                print(f"{output.name}: relative error {error:.1e}")
                assert error <= tolerance, output.name
        assert len(engine.inspect()["plans"]) == 1
        if device == "cuda":
            reads = count_reads(engine, feeds, tmp_path)
            print("reads from the device:", reads)
            assert any(reads) == reads_sizes, reads

    return check


def feeds_in(folder):
    return [dict(np.load(path)) for path in sorted(folder.glob("inputs-*.npz"))]


def is_allowed(session, feed):
    """An exporter may have fixed a size that it was asked to leave open."""
    sizes = (pair for port in session.get_inputs() for pair in zip(port.shape, feed[port.name].shape, strict=True))
    return all(declared == size for declared, size in sizes if isinstance(declared, int))


@pytest.mark.parametrize("case", CASES)
def test_agrees_with_onnx_runtime(device, weights, compare, case):
    folder = folder_of(case, weights)
    if "tf2onnx" in case and not folder.exists() and not find_spec("tf2onnx"):
        pytest.skip("needs tensorflow and tf2onnx")
    path = export(folder)
    session = open_session(path)
    feeds = [feed for feed in feeds_in(folder) if is_allowed(session, feed)]
    compare(build(path, device), session, feeds, reads_sizes=case in SIZES_DEPEND_ON_DATA)


@pytest.mark.parametrize("name", ["distilbert", "gpt2", "unet"])
def test_models_as_onnx_runtimes_optimizer_leaves_them(device, compare, name, tmp_path):
    folder, optimized = FOLDER / f"{name}-torchscript-seeded", tmp_path / "optimized.onnx"
    session = open_session(export(folder), "ORT_ENABLE_EXTENDED", optimized)
    assert any(node.domain == "com.microsoft" for node in onnx.load(optimized).graph.node)
    compare(build(optimized, device), session, feeds_in(folder))


def test_minilm_at_several_lengths(device, download, compare):
    path = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    feeds = []
    for batch, length in ((1, 7), (3, 40), (1, 128), (2, 1)):
        ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
        mask = (np.arange(length) <= length // np.arange(1, batch + 1)[:, None]).astype(np.int64)
        feeds.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    compare(build(path, device), open_session(path), feeds)


def test_a_piper_voice_with_its_noise_off(device, download, compare):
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
    compare(engine, session, feeds, TOLERANCE + their_error, reads_sizes=True)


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
    engine = stoker.build(export(folder), device=device, precision=None if device == "cpu" else "fp16")
    engine.save(tmp_path / "classifier.engine")

    photos = np.stack([ImageOps.fit(Image.fromarray(photo), (224, 224)) for photo in (data.chelsea(), data.coffee())])
    batch = (photos / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.save(tmp_path / "photos.npy", np.ascontiguousarray(batch.transpose(0, 3, 1, 2), np.float32))
    command = [sys.executable, "-c", CLASSIFY, tmp_path / "classifier.engine", device, tmp_path / "photos.npy"]
    cat, coffee = map(int, subprocess.check_output(command).split())
    tabby, tiger_cat, egyptian_cat, espresso = 281, 282, 285, 967
    assert cat in (tabby, tiger_cat, egyptian_cat)
    assert coffee == espresso
