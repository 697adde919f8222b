"""Exports the test models. Any number of processes may ask for the same one at once.

A model becomes a folder NAME-EXPORTER-WEIGHTS, with model.onnx and an inputs-N.npz for each shape. EXPORTER is
torchscript, dynamo or tf2onnx, and WEIGHTS is real or seeded.
"""

import fcntl
import multiprocessing
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[3] / "bench"))


def export_torch(name, exporter, real, path):
    import torch

    import catalogue

    torch.manual_seed(0)
    torch.set_num_threads(1)
    with torch.no_grad():
        recipe = catalogue.RECIPES[name](real)
        example = recipe.feeds[0]
        if exporter == "dynamo":
            shapes = torch.export.ShapesCollection()
            for key, axes in recipe.dynamic.items():
                shapes[example[key]] = dict.fromkeys(axes, torch.export.Dim.AUTO)
            options = {"dynamo": True, "dynamic_shapes": shapes.dynamic_shapes(recipe.network, tuple(example.values()))}
        else:
            options = {"dynamo": False, "dynamic_axes": recipe.dynamic, "opset_version": 17}
        torch.onnx.export(
            recipe.network.eval(), tuple(example.values()), str(path),
            input_names=list(example), output_names=recipe.outputs, **options,
        )  # fmt: skip
    return [{key: x.numpy() for key, x in feed.items()} for feed in recipe.feeds]


def export_keras(path):
    """A small MobileNetV2 under an LSTM: NHWC, with a dynamic batch and width, and a loop."""
    import keras
    import tensorflow as tf
    import tf2onnx

    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    pictures = [rng.standard_normal(shape, np.float32) for shape in ((2, 96, 128, 3), (1, 96, 320, 3))]
    body = keras.applications.MobileNetV2((None, None, 3), alpha=0.35, include_top=False, weights=None)
    for layer in body.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    body(pictures[0], training=True)
    columns = keras.ops.mean(body.output, axis=1)
    network = keras.Model(body.input, keras.layers.Dense(10)(keras.layers.LSTM(32, return_sequences=True)(columns)))
    signature = [tf.TensorSpec((None, 96, None, 3), tf.float32, name="input")]
    model, _ = tf2onnx.convert.from_function(tf.function(network), signature, opset=13, output_path=str(path))
    return [{model.graph.input[0].name: x} for x in pictures]


def write(folder, name, exporter, weights):
    path = folder / "model.onnx"
    if exporter == "tf2onnx":  # in a process of its own, since TensorFlow's and PyTorch's libraries clash
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            feeds = pool.submit(export_keras, path).result()
    else:
        feeds = export_torch(name, exporter, weights == "real", path)
    for index, feed in enumerate(feeds):
        np.savez(folder / f"inputs-{index}.npz", **feed)


def export(folder):
    """The path of the model, which is exported unless the folder is there."""
    partial = folder.with_suffix(".partial")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            write(partial, *folder.name.split("-"))
            partial.rename(folder)
    return folder / "model.onnx"
