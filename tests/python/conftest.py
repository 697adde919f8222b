import ctypes
import os
from pathlib import Path

import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
pytest.register_assert_rewrite("commands", "round_trips", "support")
pytest_plugins = ["selection"]


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"], help="where the `device` fixture runs models")
    parser.addoption(
        "--simulate", metavar="sm_NN", help="make that device a simulated GPU: see docs/internals/simulator.md"
    )
    parser.addoption("--emulate", metavar="COMMAND", help="build and run engines with this `stoker` command instead")
    parser.addoption("--windows", metavar="BUILD", type=Path, help="make `shell` run that cross-build under Wine")


def pytest_configure(config):
    from support import find_nvrtc_wheel, simulator_environment

    find_nvrtc_wheel()
    if gpu := config.getoption("--simulate"):
        os.environ.update(simulator_environment(gpu))
        config.option.device = "cuda"
    if command := config.getoption("--emulate"):
        import emulated
        import stoker

        stoker.build = lambda model, **options: emulated.Engine(command, model, **options)


def pytest_sessionstart(session):
    """Without the GPU that was asked for, one message says why, rather than every test."""
    if session.config.getoption("--device") == "cuda":
        import stoker
        from support import build, parse

        try:
            build(parse("(float[1] x) => (float[1] y) { y = Neg(x) }"), "cuda")
        except stoker.Error as error:
            pytest.exit(f"cannot test on CUDA: {error}", returncode=1)


@pytest.fixture(scope="session")
def device(request):
    """The device under test. "cuda" never falls back."""
    return request.config.getoption("--device")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests, and the programs that they start, out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("STOKER_DEVICE", raising=False)
        yield


@pytest.fixture(params=["baseline", "avx2", "avx2_vnni", "avx512", "avx512_vnni", "amx", "emulated_amx", "neon_dot"])
def isa(request, monkeypatch):
    """Each of the CPU's instruction sets that this processor has."""
    import stoker
    from support import build, parse

    monkeypatch.setenv("STOKER_CPU_ISA", request.param)
    try:
        build(parse("(float[1] x) => (float[1] y) { y = Neg(x) }"), "cpu")
    except stoker.Error as error:
        assert "STOKER_CPU_ISA" in str(error)
        pytest.skip(f"this processor lacks {request.param}")
    return request.param


@pytest.fixture
def shell(request, tmp_path):
    """Runs the commands in an empty folder."""
    from commands import Shell, WineShell

    if build := request.config.getoption("--windows"):
        return WineShell(tmp_path, build.resolve())
    return Shell(tmp_path)


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """For tests that give the command a picture, but not through `shell`: skips them where it reads none."""
    from commands import DIGITS, SEVEN, Shell

    Shell(tmp_path_factory.mktemp("pictures")).call("run", DIGITS, "-i", SEVEN)


@pytest.fixture(scope="session")
def simulator():
    """For tests that need NVRTC, or the simulator that is built on it: skips them where either is missing."""
    from support import simulator_environment

    environment = simulator_environment("sm_90")
    with pytest.MonkeyPatch.context() as patch:
        if real := environment.get("STOKER_SIMULATOR_NVRTC"):
            patch.setenv("STOKER_SIMULATOR_NVRTC", real)
        shim, number = environment["STOKER_NVRTC"], ctypes.byref(ctypes.c_int())
        if not Path(shim).exists() or ctypes.CDLL(shim).nvrtcVersion(number, number):
            pytest.skip("needs NVRTC and the GPU simulator")
    return environment
