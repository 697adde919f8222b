"""A folder that holds one model is that model."""

import numpy as np
import onnx
import pytest

import stoker
from support import parse


@pytest.fixture
def folder(tmp_path):
    """As in Hugging Face's cache: the model is a link, in a subfolder, beside other files."""
    onnx.save(parse("(float[1] x) => (float[1] y) { y = Neg(x) }"), tmp_path / "blob")
    (tmp_path / "snapshot/onnx").mkdir(parents=True)
    (tmp_path / "snapshot/onnx/model.onnx").symlink_to(tmp_path / "blob")
    for name in "config.json", "onnx/model.onnx.data", "onnx/._model.onnx":
        (tmp_path / "snapshot" / name).touch()
    return tmp_path / "snapshot"


def test_the_only_model_is_taken_and_several_are_named(folder):
    engine = stoker.build(folder, device="cpu")
    assert engine.run({"x": np.float32([2])})["y"] == -2
    with pytest.raises(stoker.Error, match="a folder with no .engine file"):
        stoker.load(folder)
    engine.save(folder / "m.engine")
    assert stoker.load(folder, device="cpu").run({"x": np.float32([3])})["y"] == -3
    with pytest.raises(stoker.Error, match="2 models: 'm.engine', 'onnx/model.onnx'"):
        stoker.build(folder)


def test_the_command_takes_it(folder, shell):
    assert shell.report("inspect", "snapshot")["inputs"][0]["name"] == "x"
    for words in ("build", "snapshot", "-o"), ("inspect", "snapshot", "--html"):
        assert "would destroy an input" in shell.call(*words, "snapshot/onnx/model.onnx", status=1).stderr


def test_a_folder_with_no_model_says_so(tmp_path):
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(stoker.Error, match="a folder with no .onnx"):
        stoker.build(tmp_path)


def test_an_extension_may_be_in_capitals(folder):
    (folder / "onnx/model.onnx").rename(folder / "MODEL.ONNX")
    assert stoker.build(folder, device="cpu").run({"x": np.float32([2])})["y"] == -2
