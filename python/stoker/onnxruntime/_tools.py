"""ONNX Runtime's tools, such as its quantizer, are plain Python over its interface. Where its package is installed they
stay importable, and run their sessions on Stoker."""

import sys
from pathlib import Path


def installed_folders(subpackage: str = "") -> list[str]:
    """The folder of the real package or of one within it, if there is one."""
    packages = (Path(entry, "onnxruntime") for entry in sys.path)
    return [str(package / subpackage) for package in packages if (package / "quantization").is_dir()][:1]
