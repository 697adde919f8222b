"""Runs the examples of docs/guides/serving.md."""

import os
import subprocess
from pathlib import Path

import pytest

from manual import examples, run_example
from ray_cluster import ray_cluster, ray_serve
from servers import LOOPBACK, accepts_connections, wait_until
from support import BUILD, ROOT
from triton_server import SERVER


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    Path("build").symlink_to(BUILD)


def examples_of(word):
    found = [example for example in examples("guides/serving.md") if word in example[1]]
    assert found
    return found


def test_none_is_left_out():
    assert examples_of("triton") + examples_of("ray.") == examples("guides/serving.md")


def test_triton(monkeypatch):
    (_, commands), client = examples_of("triton")
    *preparation, serve = commands.splitlines()
    monkeypatch.setenv("PATH", str(SERVER.parent), prepend=os.pathsep)
    run_example("sh", "\n".join(preparation))
    flags = [f"--http-address={LOOPBACK}", f"--grpc-address={LOOPBACK}", "--allow-metrics=false"]
    with open("log", "w") as log, subprocess.Popen([*serve.split(), *flags], stderr=log) as server:
        try:
            wait_until(lambda: server.poll() or accepts_connections(8000), "Triton to start")
            run_example(*client, names := {})
        finally:
            server.terminate()
    assert names["probabilities"].sum() == pytest.approx(1)


def test_ray():
    names = {}
    with ray_cluster({"num_cpus": 4}), ray_serve():
        for example in examples_of("ray."):
            run_example(*example, names)
    assert names["rows"][0]["probabilities"] == pytest.approx(names["outputs"]["probabilities"][0], abs=1e-3)
