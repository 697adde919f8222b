"""Where the tests of real models keep their files, and how they compare results."""

import os
from pathlib import Path

import numpy as np

from support import BUILD, onnxruntime

FOLDER = Path(os.environ.get("STOKER_TEST_MODELS") or BUILD / "models")

# Downloads stay in the user's cache, which the tests otherwise keep out of.
os.environ.setdefault("HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "huggingface")))


def relative_error(found, expected):
    return np.linalg.norm(found.astype(np.float64) - expected) / (np.linalg.norm(expected.astype(np.float64)) or 1)


def open_session(path, level="ORT_ENABLE_ALL", save_to=""):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 2  # other tests run beside this one
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(save_to)
    return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
