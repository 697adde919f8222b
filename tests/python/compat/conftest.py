import os
from pathlib import Path

import pytest

import stoker
from support import SUPPORT


@pytest.fixture(autouse=True)
def on_device(device, monkeypatch, tmp_path):
    """TensorRT's calls name no device."""
    monkeypatch.setenv("STOKER_DEVICE", device)
    monkeypatch.setenv("STOKER_TENSORRT_MAJOR", "")
    monkeypatch.setenv("PYTHONPATH", f"{Path(stoker.__file__).parents[1]}{os.pathsep}{SUPPORT}")
    monkeypatch.chdir(tmp_path)
