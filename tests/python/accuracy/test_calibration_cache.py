"""Scales that come from TensorRT's calibrators, caches and dynamic ranges."""

import re

import numpy as np
import pytest

import stoker
import stoker.tensorrt as trt
from memory import Buffer
from support import assert_close, build, parse, random

MODEL = parse("(float[N,3] x) => (float[N,3] y) { h = Neg(x)  y = Relu(h) }")
CACHE = b"TRT-8601-EntropyCalibration2\nx: 40000000\n(Unnamed Layer* 3) [Shuffle]_output: 3c010a14\ny: 3f800000\n"
CLIPS = {"x": [-254, 254], "y": [-127, 127]}


def clips_from(cache, model=MODEL, **options):
    return build(model, "cpu", calibration_cache=cache, **options).inspect()["clips"]


# ---- The file ----


@pytest.mark.parametrize(
    "cache",
    [
        CACHE,
        b"\xef\xbb\xbf" + CACHE,
        CACHE.replace(b"\n", b"\r\n"),
        CACHE.replace(b"\n", b" \n\n"),
        CACHE.replace(b"3f800000\n", b"3F800000"),
        CACHE.replace(b": ", b":"),
        CACHE + b"\0",
        CACHE + b"h: 7f800000\n",
    ],
)
def test_a_cache_is_read_however_it_was_saved(cache):
    assert clips_from(cache) == CLIPS


def test_names_may_hold_colons_and_scales_may_lack_leading_zeros():
    model = parse('(float[2] "in:0") => (float[2] "größe: 1") { "größe: 1" = Neg("in:0") }')
    cache = "TRT-7203-MinMaxCalibration\nin:0: 0\ngröße: 1: 3f800000\n".encode()
    assert clips_from(cache, model) == {"in:0": [0, 0], "größe: 1": [-127, 127]}


@pytest.mark.parametrize(
    ("cache", "words"),
    [
        (b"", "is empty"),
        (CACHE.decode().encode("utf-16"), "UTF-16"),
        (CACHE.decode().encode("utf-16-be"), "UTF-16"),
        (CACHE.partition(b"\n")[2], "does not start with `TRT-`"),
        (CACHE.partition(b"\n")[0], "holds no scales"),
        (CACHE.replace(b"\n", b"\r"), "line 1 .* runs into the next"),
        (CACHE[:-2], "line 4 .* cut short"),
        (CACHE[:-11], "line 4 .* cut short"),
        (CACHE.replace(b"x:", b"x"), "line 2 .* no colon"),
        (CACHE.replace(b"x:", b"\0:"), "line 2 .* not text"),
        (CACHE.replace(b"40000000", b"2.0"), "line 2 .* hexadecimal"),
        (CACHE.replace(b"40000000", b"400000000"), "line 2 .* hexadecimal"),
        (CACHE.replace(b"40000000", b"c0000000"), "line 2 .* negative"),
        (CACHE.replace(b"x:", b"a:").replace(b"y:", b"b:"), "none of the model's tensors"),
        ("no/such.cache", "cannot read"),
        (3, "cannot be a int"),
    ],
)
def test_a_bad_cache_is_explained(cache, words):
    with pytest.raises(stoker.Error, match=words):
        clips_from(cache)


def model_with_columns_and_channels():
    """And a sample, whose tokens and channels differ much in size."""
    text = """(float[N,16] x, float[1,16,8,8] image, float[1,16,1,1] gate) => (float[N,16] y, float[1,16,8,8] z) {
        y = MatMul(x, w)  gated = Mul(image, gate)  z = Conv(gated, mix) }"""
    sample = {"x": random(256, 16) * np.exp(random(256, 1)) + 3, "image": random(1, 16, 8, 8)}
    return parse(text, w=random(16, 16), mix=random(16, 16, 1, 1)), sample | {"gate": np.exp(random(1, 16, 1, 1))}


def test_a_cache_carries_columns_and_channels():
    model, sample = model_with_columns_and_channels()
    measured = build(model, "cpu", precision="int8", calibration=[sample])
    cache, expected = measured.calibration_cache(), measured.run(sample)
    assert all(re.fullmatch(rb"[^:]+: [0-9a-f]{8}", line) for line in cache.splitlines()[1:])
    for saved in (cache, cache.replace(b"\n", b"\r\n")):
        cached = build(model, "cpu", precision="int8", calibration_cache=saved)
        assert_close(cached.run(sample), expected, 0)
        assert cached.calibration_cache() == cache
    plain = build(model, "cpu", precision="int8", calibration_cache=re.sub(rb"\[Stoker.*\n", b"", cache)).run(sample)
    assert all(not np.array_equal(plain[name], expected[name]) for name in expected)


def test_an_edited_scale_overrides_its_columns_and_damaged_ones_are_refused():
    model, sample = model_with_columns_and_channels()
    cache = build(model, "cpu", calibration=[sample]).calibration_cache()
    assert clips_from(re.sub(rb"\nx: \w+", b"\nx: 40000000", cache), model)["x"] == [-254, 254]
    for damage in (rb"\1 7fc00000", rb"\1 3f80", rb"\1"):
        with pytest.raises(stoker.Error, match="damaged list of columns"):
            clips_from(re.sub(rb"(\[Stoker columns].*) \w+(?=:)", damage, cache), model)


def test_clips_lie_over_the_cache_and_that_over_samples():
    found = clips_from(CACHE, calibration=[{"x": np.ones((1, 3), np.float32)}], clips={"y": (0, 6)})
    assert found == {"x": [-254, 254], "h": [-1, -1], "y": [0, 6]}


def test_the_commands_read_and_write_caches(shell):
    shell.save("m.onnx", MODEL)
    np.save(shell.folder / "x.npy", np.array([[254, -127, 0]], np.float32))
    words = ("build", "m.onnx", "-o", "m.engine")
    assert "not calibrated" in shell.refusal(*words, "--export-calibration", "m.cache")
    assert "overwrite" in shell.refusal(*words, "--export-calibration", "m.engine", status=2)
    assert "destroy an input" in shell.refusal(*words, "--export-calibration", "m.onnx")
    assert not (shell.folder / "m.engine").exists()
    shell.call(*words, "--calibrate", "x.npy", "--calibration-method", "minmax", "--export-calibration", "m.cache")
    written = b"TRT-100800-EntropyCalibration2\nx: 40000000\nh: 40000000\ny: 3f800000\n"
    assert (shell.folder / "m.cache").read_bytes() == written
    assert shell.report(*words, "--calibration-cache", "m.cache")["clips"] == {**CLIPS, "h": [-254, 254]}

    quick = ("--onnx=m.onnx", "--saveEngine=m.engine", "--skipInference", "--calib=m.cache")
    for flag, precision in (("--int8", "int8"), ("--best", "int8"), ("--fp8", "fp8")):
        shell.trtexec(*quick, flag)
        engine = stoker.load(shell.folder / "m.engine", "cpu")
        assert (engine.inspect()["options"]["precision"], engine.calibration_cache()) == (precision, written)
    assert "--calib has no effect" in shell.trtexec(*quick, "--fp16").stderr


# ---- Calibrators ----


def calibrator(kind, device, *batches, cache=None):
    """As programs write them: a batch lasts only until the next."""

    class Calibrator(kind):
        def __init__(self):
            kind.__init__(self)
            self.batches, self.cache, self.asked = list(batches), cache, []

        def get_batch_size(self):
            return len(batches[0])

        def get_batch(self, names):
            self.asked.append(names)
            if not self.batches:
                return None
            self.buffer = Buffer(self.batches.pop(0), device)
            return [int(self.buffer)]

        def read_calibration_cache(self):
            return self.cache

        def write_calibration_cache(self, cache):
            self.cache = bytes(cache)

        def get_quantile(self):
            return 0.9

    return Calibrator()


class Program:
    def __init__(self, model):
        self.builder = trt.Builder(trt.Logger(trt.Logger.INTERNAL_ERROR))
        self.network, self.config = self.builder.create_network(), self.builder.create_builder_config()
        assert trt.OnnxParser(self.network, self.builder.logger).parse(model.SerializeToString())
        self.config.set_flag(trt.BuilderFlag.INT8)
        self.config.builder_optimization_level = 0

    def profile(self, name, *shapes):
        profile = self.builder.create_optimization_profile()
        profile.set_shape(name, *shapes)
        return profile

    def clips(self, calibrator=None):
        self.config.int8_calibrator = calibrator
        plan = self.builder.build_serialized_network(self.network, self.config)
        return plan and stoker.load(plan).inspect()["clips"]


@pytest.fixture
def program(device, monkeypatch):
    monkeypatch.setenv("STOKER_DEVICE", device)
    return Program


@pytest.mark.parametrize(
    ("kind", "method", "word"),
    [
        (trt.IInt8EntropyCalibrator2, "entropy", b"EntropyCalibration2"),
        (trt.IInt8EntropyCalibrator, "entropy", b"EntropyCalibration"),
        (trt.IInt8MinMaxCalibrator, "minmax", b"MinMaxCalibration"),
        (trt.IInt8LegacyCalibrator, "percentile:90", b"LegacyCalibration"),
    ],
)
def test_each_calibrator_has_its_method_and_leaves_a_cache(program, device, kind, method, word):
    batches = [random(4000, 3) ** 3 for _ in range(2)]
    expected = build(MODEL, "cpu", calibration=[{"x": x} for x in batches], calibration_method=method)
    first = calibrator(kind, device, *batches)
    assert program(MODEL).clips(first) == expected.inspect()["clips"]
    assert first.asked == [["x"]] * 3
    assert first.cache == expected.calibration_cache().replace(b"EntropyCalibration2", word)

    second = calibrator(kind, device, *batches, cache=first.cache)
    assert program(MODEL).clips(second)["y"][1] == pytest.approx(expected.inspect()["clips"]["y"][1])
    assert not second.asked


def test_a_batch_has_the_shape_of_the_calibration_profile_or_else_the_first(program, device):
    rows = np.arange(12, dtype=np.float32).reshape(4, 3)
    built = program(MODEL)
    built.network.get_input(0).name = "images"
    built.config.add_optimization_profile(built.profile("images", (1, 3), (2, 3), (8, 3)))
    assert built.clips(first := calibrator(trt.IInt8MinMaxCalibrator, device, rows))["images"] == [0, 5]
    assert first.asked[0] == ["images"]
    built.config.set_calibration_profile(built.profile("images", (3, 3), (3, 3), (3, 3)))
    assert built.clips(calibrator(trt.IInt8MinMaxCalibrator, device, rows))["images"] == [0, 8]


def test_old_builds_take_int32_for_int64(program, device):
    built = program(parse("(int64[2] x) => (float[2] y) { y = Cast<to = 1>(x) }"))
    assert built.clips(calibrator(trt.IInt8MinMaxCalibrator, device, np.array([-3, 127])))["y"] == [-3, 127]
    built.config.int8_calibrator = calibrator(trt.IInt8MinMaxCalibrator, device, np.array([-3, 127], np.int32))
    assert built.builder.build_engine(built.network, built.config)
    assert built.config.int8_calibrator.cache.endswith(b"\ny: 3f800000\n")


def test_dynamic_ranges_are_symmetric_and_override_the_calibrator(program, device):
    built = program(MODEL)
    x, h = built.network.get_input(0), built.network.get_layer(0).get_output(0)
    assert x.set_dynamic_range(-1, 2) and not x.set_dynamic_range(2, 1) and x.dynamic_range == (-1, 2)
    h.dynamic_range = (-4, 4)
    assert built.clips() == {"x": [-2, 2], "h": [-4, 4]}
    h.reset_dynamic_range()
    assert built.clips(calibrator(trt.IInt8EntropyCalibrator2, device, cache=CACHE)) == {**CLIPS, "x": [-2, 2]}


@pytest.mark.parametrize(
    ("answer", "words"), [(None, "got no samples"), (7, "no list of addresses"), ([None], "no address for 'x'")]
)
def test_a_calibrators_mistakes_fail_the_build(program, answer, words):
    faulty = trt.IInt8EntropyCalibrator2()
    faulty.get_batch = lambda names: answer
    assert program(MODEL).clips(faulty) is None
    assert words in str(trt.last_error())


def test_batches_of_no_known_shape_and_the_programs_own_exceptions(program):
    faulty = trt.IInt8EntropyCalibrator2()
    faulty.get_batch = lambda names: 1 / 0
    assert program(parse("(float[N,T] x) => (float[N,T] y) { y = Neg(x) }")).clips(faulty) is None
    assert "set_calibration_profile" in str(trt.last_error())
    with pytest.raises(ZeroDivisionError):
        program(MODEL).clips(faulty)
