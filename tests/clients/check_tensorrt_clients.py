"""Runs unmodified Ultralytics and Polygraphy on stoker.tensorrt, on a GPU and with no network.

pip install ultralytics polygraphy onnx onnxruntime
PYTHONPATH=build/python python tests/clients/check_tensorrt_clients.py [static] [dynamic] [polygraphy]
"""

import os
import subprocess
import sys
import tempfile
import traceback

import numpy as np
import torch

import stoker.tensorrt

SIZE = 320


def seeded_yolo():
    """A YOLOv8n with random weights, and statistics that keep its activations of a realistic size."""
    from ultralytics import YOLO, settings

    settings.update({"sync": False})
    torch.manual_seed(0)
    yolo = YOLO("yolov8n.yaml")
    for layer in yolo.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        yolo.model.train()(torch.rand(4, 3, SIZE, SIZE))
    yolo.model.eval()
    return yolo


def error(found, expected):
    return ((found.double() - expected.double()).norm() / expected.double().norm()).item()


def check_ultralytics(dynamic):
    from ultralytics import YOLO
    from ultralytics.nn.autobackend import AutoBackend

    yolo = seeded_yolo()
    path = yolo.export(format="engine", half=True, dynamic=dynamic, batch=2, imgsz=SIZE, simplify=False, device=0)
    backend = AutoBackend(path, device=torch.device("cuda:0"))
    exact, half = seeded_yolo().model.fuse().double().cuda(), seeded_yolo().model.fuse().half().cuda()
    for shape in [(2, 3, SIZE, SIZE), *[(1, 3, 256, 192)] * dynamic]:
        images = torch.rand(shape, device="cuda")
        with torch.no_grad():
            found, expected, own = backend(images), exact(images.double())[0], half(images.half())[0]
        for name, part in (("boxes", slice(4)), ("scores", slice(4, None))):
            ours, theirs = (error(result[:, part], expected[:, part]) for result in (found, own))
            print(f"{shape} {name}: error {ours:.2e}; PyTorch's own in FP16 {theirs:.2e}")
            assert ours <= 2 * theirs

    pictures = list(np.random.default_rng(0).integers(0, 256, (2, SIZE, SIZE, 3), np.uint8))
    results = YOLO(path, task="detect").predict(pictures, imgsz=SIZE, conf=1e-5, device=0, verbose=False)
    assert [len(result.boxes) > 0 for result in results] == [True, True]


def check_polygraphy():
    model = os.path.join(os.path.dirname(__file__), "../../examples/digits/digits.onnx")
    with open("polygraphy_command.py", "w") as script:
        script.write("import sys\nfrom polygraphy.tools import main\nsys.exit(main())\n")
    command = [sys.executable, "-m", "stoker.tensorrt", script.name, "run", model, "--trt", "--onnxrt"]
    subprocess.run(command, check=True, env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)})


CHECKS = {
    "static": lambda: check_ultralytics(dynamic=False),
    "dynamic": lambda: check_ultralytics(dynamic=True),
    "polygraphy": check_polygraphy,
}


def main(names):
    stoker.tensorrt.install()
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=folder)
        for name in names:
            try:
                CHECKS[name]()
            except Exception:
                traceback.print_exc()
                failed.append(name)
    print(*(f"{name}: {'FAILED' if name in failed else 'passed'}" for name in names), sep="\n")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or CHECKS))
