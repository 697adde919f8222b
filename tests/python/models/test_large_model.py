"""A model too large for one protobuf file, and for 32-bit offsets."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import stoker
from support import ROOT, build

sys.path.append(str(ROOT / "bench"))
import large_model

pytestmark = pytest.mark.models


def test_a_model_of_over_2_gib_builds_saves_loads_and_runs(device):
    words = np.int64([0, 12345, large_model.WORDS - 1])
    with tempfile.TemporaryDirectory() as name:  # pytest would keep its own folder, and these files are huge
        folder = Path(name)
        path, expected = large_model.write(folder, words)
        assert (folder / "weights").stat().st_size > 2**31
        build(path, device).save(folder / "model.engine")
        (folder / "weights").unlink()
        found = stoker.load(folder / "model.engine", device=device, forbid_compiling=True).run({"words": words})["y"]
    assert np.linalg.norm(found - expected) <= 1e-4 * np.linalg.norm(expected)
