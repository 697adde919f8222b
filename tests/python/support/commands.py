"""Running the commands in tests. The `shell` fixture does so in an empty folder."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import COMMAND, ROOT, make_model, node

DIGITS = ROOT / "examples" / "digits" / "digits.onnx"
SEVEN = DIGITS.with_name("seven.png")


class Shell:
    def __init__(self, folder):
        self.folder = folder
        self.environment = {**os.environ, "STOKER_DEVICE": "cpu"}
        self.environment.pop("LD_PRELOAD", None)  # a sanitized command brings its own runtime

    def launcher(self, program):
        return [program]

    def call(self, *words, status=0, program=COMMAND):
        done = subprocess.run(
            [*self.launcher(program), *map(str, words)],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            encoding="utf-8",
        )
        if lack := re.search("this command was built without .*|the module for pictures does not load", done.stderr):
            pytest.skip(lack[0])
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def report(self, *words, status=0):
        return json.loads(self.call(*words, "--json", status=status).stdout)

    def trtexec(self, *words, status=0):
        return self.call(*words, status=status, program=Path(COMMAND).with_name("stoker-trtexec"))

    def refusal(self, *words, status=1):
        """The error that a command gives, which must come with a remedy and change no file."""
        before = self.snapshot()
        error = self.report(*words, status=status)["error"]
        assert error["hint"]
        assert self.snapshot() == before
        return f"{error['message']}\n{error['hint']}"

    def snapshot(self):
        return {path: path.is_file() and path.read_bytes() for path in self.folder.rglob("*")}

    def save(self, name, content):
        path = self.folder / name
        if isinstance(content, onnx.ModelProto):
            onnx.save(content, path)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            np.save(path, content)
        return name

    def identity(self, dtype, shape):
        port = (dtype, shape)
        return self.save("same.onnx", make_model([node("Identity", "x", "y")], {"x": port}, {"y": port}))

    def as_input(self, dtype, shape, *words):
        """What a model with one such input receives."""
        self.call("run", self.identity(dtype, shape), "-o", "out", "-i", *words)
        return np.load(self.folder / "out" / "y.npy")


class WineShell(Shell):
    """Runs the Windows commands, in a folder whose name no single code page can spell."""

    def __init__(self, folder, build):
        super().__init__(folder / "två ord 日本語")
        self.folder.mkdir()
        self.build = build
        self.environment |= {"LC_ALL": "C.UTF-8", "STOKER_CACHE_DIR": f"Z:{folder}/cache Ω"}

    def launcher(self, program):
        return ["wine", self.build / f"{Path(program).name}.exe"]
