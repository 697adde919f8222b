"""Exports test models that a folder lacks, in parallel.

    python export.py FOLDER NAME-EXPORTER-WEIGHTS ...

EXPORTER is torchscript, dynamo or tf2onnx, and WEIGHTS is real or seeded. Each model becomes a folder with model.onnx
and an inputs-N.npz for each shape. A failed export leaves only NAME-EXPORTER-WEIGHTS.log.
"""

import multiprocessing
import os
import shutil
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[3] / "bench"))


def export_torch(name, exporter, real, path):
    import catalogue
    import torch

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


def export(target):
    name, exporter, weights = target.name.split("-")
    partial, log = target.with_suffix(".partial"), target.with_suffix(".log")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    try:
        path = partial / "model.onnx"
        feeds = export_keras(path) if exporter == "tf2onnx" else export_torch(name, exporter, weights == "real", path)
    except Exception:
        traceback.print_exc()
        shutil.rmtree(partial)
        return
    for index, feed in enumerate(feeds):
        np.savez(partial / f"inputs-{index}.npz", **feed)
    partial.rename(target)
    log.unlink()


def export_all(targets):
    workers = max(1, len(os.sched_getaffinity(0)) // 2)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        list(pool.map(export, targets))


def main():
    missing = {target for name in sys.argv[2:] if not (target := Path(sys.argv[1], name)).exists()}
    # TensorFlow and PyTorch never share a process, since their libraries clash.
    tensorflow = {target for target in missing if "-tf2onnx-" in target.name}
    export_all(tensorflow)
    if missing - tensorflow:
        import catalogue  # noqa: F401  (once, before forking)

        export_all(missing - tensorflow)


if __name__ == "__main__":
    main()
