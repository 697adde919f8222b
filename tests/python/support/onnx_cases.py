"""ONNX's own test cases.

They come with onnx 1.22. Where another release is installed, STOKER_ONNX_CASES names a copy of that release's
onnx/backend/test/data, as a folder or a zip archive.
"""

import os
import zipfile
from pathlib import Path

import onnx

SUITES = ("node", "pytorch-converted", "pytorch-operator", "simple")

# Each of these must be refused with an error. A wrong answer fails the test, and so does a right one.
REFUSED = {
    r"string|strnorm|regex_full_match|tfidfvectorizer": "text processing is out of scope",
    r"image_decoder": "image decoding is out of scope",
    r"ai_onnx_ml": "ai.onnx.ml is out of scope",
    r"test_(adagrad|adam|momentum|nesterov_momentum|gradient_of)": "training is out of scope",
}


def find_cases():
    source = Path(os.environ.get("STOKER_ONNX_CASES") or Path(onnx.__file__).parent / "backend/test/data")
    if not source.is_file():
        return {f"{suite}/{case.name}": case for suite in SUITES for case in sorted((source / suite).glob("test_*"))}
    archive = zipfile.ZipFile(source)
    folders = sorted(Path(name).parent for name in archive.namelist() if name.endswith("/model.onnx"))
    return {
        f"{folder.parent.name}/{folder.name}": zipfile.Path(archive, f"{folder.as_posix()}/")
        for folder in folders
        if folder.parent.name in SUITES
    }


CASES = find_cases()
