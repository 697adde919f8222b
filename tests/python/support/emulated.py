"""Stands in for stoker.build, with engines that another `stoker` command builds and runs: see `make test-arm`."""

import json
import shlex
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

import stoker


class Engine:
    def __init__(self, command, model, **options):
        self.command = shlex.split(command)
        self.temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self.temporary.name)
        self.outputs = [output.name for output in model.graph.output]
        self.threads = [f"--threads={options.pop('threads', 1)}"]
        (self.folder / "model.onnx").write_bytes(model.SerializeToString())
        hints = [
            f"--shape={name}=" + ":".join("x".join(map(str, shape)) for shape in shapes)
            for name, shapes in options.pop("shapes", {}).items()
        ]
        self.call(
            "build", "model.onnx", "-o", "engine", *hints, *(f"--{name}={value}" for name, value in options.items())
        )

    def call(self, *arguments):
        done = subprocess.run(
            [*self.command, *arguments, *self.threads], cwd=self.folder, capture_output=True, text=True
        )
        if done.returncode == 1:
            raise stoker.Error(done.stderr)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def inspect(self):
        return json.loads(self.call("inspect", "engine", "--json"))

    def run(self, inputs):
        for name, array in inputs.items():
            if array.dtype.kind == "V":
                pytest.skip(f"a .npy file cannot hold {array.dtype}")
            np.save(self.folder / name, array)
        self.call("run", "engine", "-o", "out", *(f"--input={name}={name}.npy" for name in inputs))
        return {name: np.load(self.folder / "out" / f"{name}.npy") for name in self.outputs}
