"""The installed product works outside the checkout."""

import os
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest

from manual import examples
from support import BUILD, ROOT, parse

DIGITS = ROOT / "examples/digits"
EXAMPLE = ROOT / "examples/c"


def run(*command, cwd=None, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {"STOKER_DEVICE": "cpu", **{name: str(value) for name, value in variables.items()}}
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def defined_names(*options):
    return {line.split()[-1] for line in run("nm", "--defined-only", *options).splitlines() if len(line.split()) == 3}


def assert_names_the_seven(command, folder, **variables):
    printed = run(command, "run", "digits.engine", "-i", DIGITS / "seven.png", "--top", "1", cwd=folder, **variables)
    assert "7" in printed.split()


def assert_command_works(command, folder, **variables):
    run(command, "build", DIGITS / "digits.onnx", "-o", "digits.engine", "--effort", "0", cwd=folder, **variables)
    assert_names_the_seven(command, folder, **variables)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation, moved after it was made."""
    if not (BUILD / "CMakeCache.txt").exists() or str(BUILD) not in (BUILD / "CMakeCache.txt").read_text():
        pytest.skip("needs a build folder in the place where it was configured")
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libstoker.so")).parent


def test_installed_command(prefix, tmp_path, pictures):
    assert_command_works(prefix / "bin/stoker", tmp_path)


def test_libraries_export_the_header_and_nothing_else(prefix, libraries):
    shared = defined_names("--dynamic", libraries / "libstoker.so")
    headers = ("include/stoker.h", "include/stoker/tensorrt/stoker_tensorrt/core.h")
    header = "".join((prefix / name).read_text() for name in headers)
    assert "stoker_build" in shared
    assert [name for name in shared if not name.startswith("stoker_") or f"{name}(" not in header] == []
    assert defined_names("--extern-only", libraries / "libstoker.a") == shared


def test_library_needs_only_the_c_library(libraries):
    lines = run("objdump", "-p", libraries / "libstoker.so").splitlines()
    needed = {line.split()[1].split(".")[0] for line in lines if "NEEDED" in line}
    assert "libc" in needed
    assert {name for name in needed if not name.startswith("ld-")} <= {"libc", "libm", "libdl", "libpthread"}


def assert_example_works(program, **variables):
    assert "digit 7" in run(program, DIGITS / "digits.onnx", **variables)


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_example_builds_through_pkg_config(libraries, tmp_path, static):
    query = ["--cflags", "--libs", *["--static"] * static]
    flags = shlex.split(run("pkg-config", *query, "stoker", PKG_CONFIG_PATH=libraries / "pkgconfig"))
    if static:
        flags[flags.index("-lstoker")] = "-l:libstoker.a"
    run("cc", "-Wall", "-Werror", EXAMPLE / "classify.c", "-o", tmp_path / "classify", *flags)
    assert_example_works(tmp_path / "classify", LD_LIBRARY_PATH="" if static else libraries)


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
def test_the_manuals_plugin_example(prefix, libraries, tmp_path):
    shutil.copy(ROOT / "examples/plugin/repeat.c", tmp_path)
    model = parse("(float[1,2] x) => (float[?,?] y) { y = example.Repeat<times=3>(x) }", domains=["example"])
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.float32([[1, 2]]))
    [(_, commands)] = examples("guides/plugins.md")
    paths = {"PATH": f"{prefix}/bin{os.pathsep}{os.environ['PATH']}", "PKG_CONFIG_PATH": libraries / "pkgconfig"}
    assert "1 2 1 2 1 2" in run("sh", "-ec", commands, cwd=tmp_path, **paths)


def test_example_builds_through_find_package(prefix, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "source")
    run("cmake", "-S", "source", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert_example_works(tmp_path / "build/classify")


def test_tensorrt_program_builds_through_find_package(prefix, tmp_path, pictures):
    assert not (prefix / "include/NvInfer.h").exists()  # where it would hide NVIDIA's
    shutil.copytree(ROOT / "examples/tensorrt", tmp_path / "source")
    run("cmake", "-S", "source", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    run(tmp_path / "build/convert", DIGITS / "digits.onnx", "digits.engine", cwd=tmp_path)
    assert_names_the_seven(prefix / "bin/stoker", tmp_path)


def test_a_build_file_that_names_tensorrts_libraries_needs_no_edit(libraries, tmp_path):
    root = libraries / "stoker/tensorrt"
    (tmp_path / "main.cpp").write_text(
        "#include <NvInferVersion.h>\n#include <stoker_tensorrt/core.h>\nint main() { return !stoker_trt_creator_at(0); }"
    )
    paths = {"CPATH": root / "include", "LIBRARY_PATH": root / "lib"}
    run("c++", "main.cpp", "-lnvinfer", "-lnvinfer_plugin", "-lnvonnxparser", cwd=tmp_path, **paths)
    run(tmp_path / "a.out", LD_LIBRARY_PATH=root / "lib")


@pytest.mark.skipif(
    not find_spec("scikit_build_core") or not (ROOT / ".git").exists(), reason="needs git and a builder"
)
def test_pip_installs_the_package_and_its_command(tmp_path, pictures):
    site = tmp_path / "site"
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    quick = "-Ccmake.build-type=None"  # no optimisation: this is about what goes where
    run(sys.executable, "-m", "pip", "install", *offline, quick, "--target", site, f"git+{ROOT.as_uri()}")
    assert {"py.typed", "_native.pyi", "libstoker.so"} <= {path.name for path in (site / "stoker").iterdir()}

    program = f"""
import numpy, stoker
engine = stoker.build({str(DIGITS / "digits.onnx")!r}, effort=0)
port = engine.inputs[0]
picture = numpy.zeros([size if isinstance(size, int) else 1 for size in port.shape], port.dtype)
print(stoker.__file__, *(scores.size for scores in engine.run({{port.name: picture}}).values()))
"""
    package, classes = run(sys.executable, "-c", program, cwd=tmp_path, PYTHONPATH=site).rsplit(maxsplit=1)
    assert (Path(package).parent, classes) == (site / "stoker", "10")
    assert_command_works(site / "bin/stoker", tmp_path, PYTHONPATH=site)
