"""Which NVRTC is chosen, and what is said when it is too old."""

import os
import re
import shutil
import subprocess
import sys

import onnx
import pytest

from support import BUILD, COMMAND, SUPPORT, parse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="interposes on the driver")


def make_nvrtc(folder, major, minor, log=""):
    folder.mkdir(parents=True, exist_ok=True)
    library = folder / f"libnvrtc.so.{major}"
    definitions = f"-DMAJOR={major}", f"-DMINOR={minor}", f'-DLOG="{log}"'
    subprocess.run(["cc", "-shared", "-fPIC", *definitions, SUPPORT / "mock_nvrtc.c", "-o", library], check=True)
    return library


def run_command(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in ("STOKER_NVRTC", "LD_PRELOAD")}
    environment |= {"STOKER_CUDA_DRIVER": "absent", **{name: str(value) for name, value in variables.items()}}
    return subprocess.run([COMMAND, *arguments], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("version", "log", "expected"),
    [
        ((12, 3), "Unexpected instruction types", "NVRTC 12.3 (.*) is too old"),
        ((12, 6), "invalid value for --gpu-architecture (-arch)", "NVRTC 12.6 (.*) is too old"),
        ((13, 0), "expected a semicolon", "NVRTC 13.0 could not compile"),
    ],
)
def test_an_nvrtc_that_is_too_old_is_named_as_the_cause(tmp_path, version, log, expected):
    onnx.save(parse("(float[4] x) => (float[4] y) { y = Neg(x) }"), tmp_path / "model.onnx")
    arguments = "build", tmp_path / "model.onnx", "-o", tmp_path / "model.engine", "--target", "sm_90"
    message = run_command(*arguments, STOKER_NVRTC=make_nvrtc(tmp_path, *version, log)).stderr
    assert re.search(expected, message) and log in message
    assert ("--upgrade" in message) == ("too old" in expected) != ("bug" in message)


def test_an_old_nvrtc_on_the_loaders_path_does_not_hide_a_newer_wheel(tmp_path):
    make_nvrtc(tmp_path / "stoker", 13, 0)
    make_nvrtc(tmp_path / "nvidia/cu13/lib", 13, 99)
    shutil.copy(BUILD / "libstoker.so.0", tmp_path / "stoker")
    report = run_command("doctor", "--json", LD_LIBRARY_PATH=tmp_path / "stoker").stdout
    assert "CUDA 13.99" in report
