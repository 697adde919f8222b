"""Arrays, pictures and labels, in the forms that people save them in."""

import io

import ml_dtypes
import numpy as np
import pytest
from PIL import Image, ImageOps

from support import assert_close, parse, random

# ---- Arrays ----


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("saved", ["<f4", ">f4", "<f8", ">f8", "<f2"])
def test_floats_in_any_order_and_width(shell, order, saved):
    values = random(2, 3, 4).astype(saved, order=order)
    assert_close(shell.as_input(np.float32, [2, 3, 4], shell.save("x.npy", values)), values.astype(np.float32), 0)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrowing_rounds_as_numpy_does(shell, dtype):
    edges = [0, -0.0, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 2 - 2**-13, 2**-25, 3 * 2**-25, 1e-39, 65504, np.inf]
    values = np.concatenate([edges, random(200) * 10.0 ** random(200, dtype=np.int32, high=4)]).astype(np.float32)
    found = shell.as_input(dtype, ["n"], shell.save("x.npy", values))
    np.testing.assert_array_equal(found.view(np.uint16), values.astype(dtype).view(np.uint16))


@pytest.mark.parametrize(
    "values",
    [np.array(-(2**63) + 1), np.zeros((0, 3), np.float32), np.array([True, False]), np.ones(3, ml_dtypes.bfloat16)],
    ids=["scalar", "empty", "bool", "bfloat16"],
)
def test_arrays_come_back_unchanged(shell, values):
    found = shell.as_input(values.dtype, values.shape, shell.save("x.npy", values))
    assert (found.shape, found.tobytes()) == (values.shape, values.tobytes())


def test_conversion_is_noted_and_never_wraps(shell):
    model = shell.identity(np.int32, ["n"])
    done = shell.call("run", model, "-i", shell.save("x.npy", np.array([-5, 7])))
    assert "-5 7" in done.stdout
    assert "converted 'x.npy' from int64 to int32" in done.stderr
    assert "beyond that type's range" in shell.refusal("run", model, "-i", shell.save("x.npy", np.array([2**31])))


def test_several_files_make_a_batch(shell):
    a, b = random(1, 3), random(2, 3)
    found = shell.as_input(np.float32, ["n", 3], shell.save("a.npy", a), shell.save("b.npy", b))
    assert_close(found, np.concatenate([a, b]), 0)
    assert "make no batch" in shell.refusal("run", "same.onnx", "-i", "a.npy", shell.save("c.npy", random(1, 4)))


def test_an_archive_fills_inputs_by_name_or_else_in_order(shell):
    model = shell.save("m.onnx", parse("(float[1] a, float[1] b) => (float[1] y) { y = Sub(a, b) }"))
    five, two = np.float32([5]), np.float32([2])
    np.savez(shell.folder / "named.npz", label=np.array(["cat"]), b=two, a=five)
    np.savez_compressed(shell.folder / "ordered.npz", five, two)
    np.savez(shell.folder / "a.npz", a=five)
    np.savez(shell.folder / "other.npz", other=two)
    for words in ["named.npz"], ["ordered.npz"], [shell.save("b.npy", two), "a.npz"], ["a.npz", "b=other.npz"]:
        assert shell.report("run", model, "-i", *words)["outputs"][0]["first_values"] == [3]
    assert "no array for input 'a' or 'b'" in shell.refusal("run", model, "-i", "other.npz")
    changed = (shell.folder / "a.npz").read_bytes().replace(five.tobytes(), two.tobytes())
    assert "is damaged" in shell.refusal("run", model, "-i", shell.save("a.npz", changed), "b.npy")


def npy_bytes(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


WHOLE = npy_bytes(np.zeros(4, np.float32))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "is empty"),
        (WHOLE[:7], "ends inside its header"),
        (WHOLE[:40], "ends inside its header"),
        (WHOLE[:-1], "needs 16 bytes, and it has 15"),
        (WHOLE.replace(b"(4,)", b"(-4)"), "not a list of sizes"),
        (WHOLE.replace(b"(4,), }" + b" " * 20, b"(9999999999,9999999999), } "), "impossibly large"),
        (npy_bytes(np.array(["text"])), "not plain numbers"),
        (npy_bytes(np.array([{}])), "not plain numbers"),
        (b"PK\x03\x04", "damaged, or is not an .npz"),
        (b"P1 is a label", "nor a picture"),
        (b"\x89PNG\r\n\x1a\n", "cannot decode"),
    ],
)
def test_a_bad_file_is_named_for_what_it_is(shell, content, expected):
    assert expected in shell.refusal("run", shell.identity(np.float32, ["h", "w"]), "-i", shell.save("x", content))


# ---- Pictures ----


def photo(height=24, width=40):
    return Image.fromarray(random(3, 5, 3, dtype=np.uint8, low=30, high=220)).resize((width, height), Image.BICUBIC)


def levels(picture):
    return np.asarray(picture.convert("RGB"), np.float32)[None] / 255


def assert_levels(found, expected, steps=1.5):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=steps / 255)


def decoded(shell, picture, name, *words, **saving):
    picture.save(shell.folder / name, **saving)
    return shell.as_input(np.float32, [1, "h", "w", 3], name, *words)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *((mode, "p.png") for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
        *((m, "p.jpg") for m in ("RGB", "L", "CMYK")),
        *((m, "p.tif") for m in ("RGB", "RGBA", "L", "P", "1", "CMYK")),
        *((m, "p.bmp") for m in ("RGB", "RGBA", "L", "P", "1")),
        *((m, "p.pnm") for m in ("RGB", "L", "1")),
        *((m, name) for m in ("RGB", "L") for name in ("p.webp", "p.gif")),
    ],
)
def test_every_colour_mode(shell, mode, name):
    found = decoded(shell, photo().convert(mode), name, progressive=mode == "L")
    assert_levels(found, levels(Image.open(shell.folder / name)), steps=2.5)


@pytest.mark.parametrize("name", ["p.png", "p.tif", "p.pgm"])
def test_sixteen_bits_are_kept(shell, name):
    grey = random(5, 7, dtype=np.uint16, low=0, high=65536)
    assert_levels(decoded(shell, Image.fromarray(grey), name)[0, ..., 1], grey / 65535, steps=1e-3)


@pytest.mark.parametrize("name", ["p.png", "p.tif", "p.webp"])
def test_transparency_shows_white(shell, name):
    picture = photo().convert("RGBA")
    picture.putalpha(photo().convert("L"))
    expected = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    assert_levels(decoded(shell, picture, name, lossless=True), levels(expected))


@pytest.mark.parametrize(
    ("orientation", "name"), [*((turn, "p.jpg") for turn in range(1, 9)), (6, "p.png"), (8, "p.webp"), (6, "p.tif")]
)
def test_exif_orientation(shell, orientation, name):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[0x112] = orientation
    found = decoded(shell, photo(), name, exif=exif)
    assert_levels(found, levels(ImageOps.exif_transpose(Image.open(shell.folder / name))), steps=2.5)


def test_resize_crop_mean_and_std_match_pillow(shell):
    (picture := photo(60, 90)).save(shell.folder / "p.png")
    words = ["--resize", 20, "--crop", 16, "--mean", "0.5,0.4,-0.3", "--std", "2,4,8"]
    found = shell.as_input(np.float32, ["n", 3, 16, 16], "p.png", *words).transpose(0, 2, 3, 1)
    expected = levels(picture.resize((30, 20), Image.BICUBIC))[:, 2:18, 7:23]
    assert_levels(found * [2, 4, 8] + [0.5, 0.4, -0.3], expected)


def test_a_picture_is_fitted_to_the_input(shell):
    (picture := photo()).save(shell.folder / "p.png")
    fitted = picture.resize((11, 50), Image.BICUBIC)
    assert_levels(shell.as_input(np.uint8, [50, 11, 3], "p.png", "--bgr") / 255, levels(fitted)[0, ..., ::-1])
    grey = shell.as_input(np.float32, ["n", 1, 50, 11], "p.png", "p.png", "--range", 255)
    assert_levels(grey[1, 0] / 255, np.asarray(fitted.convert("L")) / 255)


@pytest.mark.parametrize(
    ("shape", "words", "expected"),
    [
        ([8], [], "cannot take the picture"),
        ([1, "n"], [], "it is flat"),
        (["n", 3072], [], "the order of the colours"),
        (["n", 784], ["--crop", 20], "not the size of 20x20"),
        ([32, 784], [], "add --resize 32x784"),
        ([512, 784], [], "a batch of flat ones"),
        (["n", 3, 1024], [], "into a strip"),
        ([1, 5, 8, 8], [], "cannot take the picture"),
        ([1, 3, 32, 32], ["--resize", 16], "cannot crop 32x32"),
        ([1, 1, 8, 8], ["--mean", "1,2,3"], "is grey"),
    ],
)
def test_a_picture_that_does_not_fit(shell, shape, words, expected):
    photo().save(shell.folder / "p.png")
    assert expected in shell.refusal("run", shell.identity(np.float32, shape), "-i", "p.png", *words)


@pytest.mark.parametrize("shape", [[784], [1, 784], ["n", 784], ["n", 1, 784], ["n", 784, 1], [1, 1, 1, 784]], ids=str)
def test_a_flat_input_gets_the_rows_one_after_another(shell, shape):
    (picture := photo(60, 50).convert("L")).save(shell.folder / "p.png")
    for size, words in ((28, 28), []), ((56, 14), ["--resize", "14x56"]):
        found = shell.as_input(np.float32, shape, "p.png", *words)
        assert found.shape == tuple(1 if size == "n" else size for size in shape)
        assert_levels(found.ravel(), np.asarray(picture.resize(size, Image.BICUBIC)).ravel() / 255)


@pytest.mark.parametrize("name", ["p.gif", "p.tif"])
def test_the_first_of_several_frames_is_taken(shell, name):
    found = decoded(shell, photo(), name, save_all=True, append_images=[ImageOps.invert(photo())])
    assert_levels(found, levels(Image.open(shell.folder / name)))


def test_the_padding_of_a_bmp_is_not_transparency(shell):
    (padded := photo()).putalpha(0)
    assert_levels(decoded(shell, padded, "p.bmp"), levels(padded), steps=0.1)


def test_a_pnm_as_typed(shell):
    name = shell.save("p.pgm", b"P2\r\n# two pixels\r\n2 2\r\n10\r\n0 2\r\n4 10")
    assert_close(shell.as_input(np.float32, ["h", "w"], name), np.float32([[0, 0.2], [0.4, 1]]))


def test_a_float_tiff_runs_from_zero_to_one(shell):
    grey = levels(photo())[0, ..., 0]
    assert_levels(decoded(shell, Image.fromarray(grey), "p.tif")[0, ..., 1], grey, steps=0.01)


def test_an_animated_webp_is_named(shell):
    photo().save(shell.folder / "p.webp", save_all=True, append_images=[photo()])
    assert "animated" in shell.refusal("run", shell.identity(np.float32, [1, 3, 8, 8]), "-i", "p.webp")


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_needs_no_end_marker(shell, progressive):
    whole = decoded(shell, photo(), "p.jpg", progressive=progressive)
    name = shell.save("cut.jpg", (shell.folder / "p.jpg").read_bytes()[:-2])
    assert_levels(shell.as_input(np.float32, [1, "h", "w", 3], name), whole, steps=0)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "PPM"])
def test_a_truncated_picture_is_refused(shell, kind):
    photo(200, 200).save(file := io.BytesIO(), kind)
    name = shell.save("p", file.getvalue()[:-400])
    assert "cannot decode" in shell.refusal("run", shell.identity(np.float32, [1, 3, 8, 8]), "-i", name)


# ---- Labels ----


@pytest.fixture
def classify(shell):
    scores = np.array([[0.7, np.nan, 0.2], [0.1, 0.1, 0.8]], np.float32)
    return ["run", shell.identity(np.float32, [2, 3]), "-i", shell.save("x.npy", scores), "--labels", "labels.txt"]


@pytest.mark.parametrize(
    "text",
    [
        "cat\ndog\némeu, bird\n",
        "\ufeffcat\r\ndog\r\némeu, bird",
        "cat\rdog\rémeu, bird\r",
        " cat \ndog\némeu, bird\n\n\n",
        '["cat", "dog", "\\u00e9meu, bird"]',
        '{"limits": [1.5, -Infinity, NaN], "id2label": {"2": "émeu, bird", "0": "cat", "1": "dog"}}',
        '{"0": ["cat"], "1": ["dog"], "2": ["émeu,", "bird"]}',
        '\ufeff{\r\n"dog": 1,\r\n"cat": 0,\r\n"émeu, bird": 2\r\n}',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_labels_as_people_save_them(shell, classify, text, encoding):
    shell.save("labels.txt", (text if encoding == "utf-8" else "\ufeff" + text.lstrip("\ufeff")).encode(encoding))
    rows = shell.report(*classify)["outputs"][0]["top"]
    assert [[entry["label"] for entry in row] for row in rows] == [
        ["cat", "émeu, bird", "dog"],
        ["émeu, bird", "cat", "dog"],
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"name\ncat\ndog\nemu\n", "has 4 labels, but the model scores 3 classes"),
        ("cat\ndog\nemu".encode("utf-16-le"), "byte order mark"),
        ("cat\ndog\nemu".encode("utf-32"), "byte order mark"),
        (b'[\n"cat",\n"dog",\n]', "line 4 has a mistake"),
        (b'{"1": "cat", "2": "dog", "3": "emu"}', "numbered from 0 to 2"),
        (b'{"0": "cat", "0": "dog", "2": "emu"}', "once each"),
        (b'{"model_type": "bert"}', "'model_type' is not the number of a class"),
        (b'[{"name": "cat"}]', "is not text"),
        ("cat\ndog\némeu".encode("cp1252"), "line 3"),
        (b"\n", "no labels"),
    ],
)
def test_labels_that_could_mislead_are_refused(shell, classify, content, expected):
    shell.save("labels.txt", content)
    assert expected in shell.refusal(*classify, "-o", "out")


def test_a_vocabulary_is_not_taken_for_json(shell, classify):
    shell.save("labels.txt", b"[PAD]\n{\n007")
    assert [entry["label"] for entry in shell.report(*classify)["outputs"][0]["top"][0]] == ["[PAD]", "007", "{"]


def test_an_initializer_may_be_overridden_by_name(shell):
    model = parse("(float[2] x, float[1] gain) => (float[2] y) { y = Mul(x, gain) }", gain=np.float32([5]))
    x, gain = np.float32([1, 2]), np.float32([3])
    np.savez(shell.folder / "both.npz", x=x, gain=gain)
    files = shell.save("m.onnx", model), shell.save("x.npy", x), shell.save("gain.npy", gain)
    for words, factor in ((["x.npy"], 5), (["x.npy", "gain=gain.npy"], 3), (["both.npz"], 3)):
        shell.call("run", files[0], "-o", "out", "-i", *words)
        assert_close(np.load(shell.folder / "out" / "y.npy"), x * factor)
