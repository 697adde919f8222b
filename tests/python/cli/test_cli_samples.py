"""--calibrate on folders as people keep them."""

import zipfile

import numpy as np
import pytest
from PIL import Image

from support import parse


def calibrate(shell, model, source):
    """The ranges, and the notes."""
    words = ("build", model, "-o", "m.engine", "--calibrate", source)
    return shell.report(*words)["ranges"], shell.call(*words).stderr


def test_subfolders_are_walked_and_other_files_counted(shell):
    photos = shell.folder / "photos"
    for name, level in ("cover.bmp", 51), ("cats/1.png", 102), ("dogs/old/1.tif", 204), (".trash/1.png", 255):
        (photos / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), level).save(photos / name)
    with zipfile.ZipFile(photos / "labels.xlsx", "w") as sheet:
        sheet.writestr("xl/workbook.xml", "")
    np.save(photos / "labels.npy", np.arange(3))
    np.save(photos / "names.npy", ["cat", "dog"])
    (photos / "cats/Thumbs.db").touch()
    (photos / "dogs/all").symlink_to(photos)
    ranges, notes = calibrate(shell, shell.identity(np.float32, [1, 3, 8, 8]), "photos")
    assert ranges["x"] == pytest.approx([0.2, 0.8])
    assert "on 3 samples" in notes
    assert "passed over 4 files" in notes


@pytest.mark.parametrize(
    ("declared", "saved", "samples"),
    [
        ([1, 3, 4], (5, 3, 4), 5),
        ([1, 3, 4], (5, 1, 3, 4), 5),
        ([3, 4], (5, 3, 4), 5),
        ([2, 3, 4], (5, 3, 4), 3),
        ([1, 3, 4], (3, 4), 1),
        (["n", 3, 4], (5, 3, 4), 1),
        (["n", 1 << 18], (7, 1 << 18), 2),
    ],
)
def test_a_stacked_array_is_many_samples(shell, declared, saved, samples):
    values = np.arange(np.prod(saved), dtype=np.float32).reshape(saved)
    ranges, notes = calibrate(shell, shell.identity(np.float32, declared), shell.save("x.npy", values))
    assert ranges["x"] == [0, values.max()]
    assert f"on {samples} sample" in notes


def test_the_arrays_of_an_archive_are_cut_alike(shell):
    model = shell.save("m.onnx", parse("(float[1,2] a, float[1,2] b) => (float[1,2] y) { y = Sub(a, b) }"))
    rows = np.arange(8, dtype=np.float32).reshape(4, 2)
    np.savez(shell.folder / "s.npz", a=rows + 1, b=rows)
    assert calibrate(shell, model, "s.npz")[0]["y"] == [1, 1]
    np.savez(shell.folder / "s.npz", a=rows, b=rows[:3])
    assert "takes 1x2, but 's.npz' holds 4x2" in shell.refusal("build", model, "-o", "e", "--calibrate", "s.npz")
