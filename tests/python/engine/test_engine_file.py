"""Engine files: saving, loading, recompiling, and saying what is wrong with a file."""

import gzip
import io
import json
import os
import pickle
import struct
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest

import engine_files as files
import stoker
from support import ROOT, assert_close, build, parse, random, reference

pytestmark = pytest.mark.filterwarnings("ignore:.*compiling:RuntimeWarning")


@pytest.fixture(scope="module")
def model():
    text = "(float[N,16] x) => (float[N,8] y) { h = MatMul(x, w)  y = Relu(h) }"
    return parse(text, w=random(16, 8, seed=1))


@pytest.fixture(scope="module")
def saved(model, device):
    return build(model, device).serialize()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STOKER_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def load_logging(file, device, **options):
    log = []
    return stoker.load(file, device, log=lambda _, message: log.append(message), **options), log


def assert_runs(engine, model):
    inputs = {"x": random(3, 16)}
    assert_close(engine.run(inputs), reference(model, inputs))


def test_the_file_is_as_the_manual_says(model, saved):
    assert files.assemble(files.sections(saved)) == saved
    parts = dict(files.sections(saved))
    graph = onnx.load_from_string(parts[files.ONNX]).graph
    assert [(item.key, item.value) for item in graph.initializer[0].external_data] == [
        ("location", "weights"),
        ("offset", "0"),
    ]
    assert parts[files.WEIGHT_LIST] == bytes([2, 2, ord("w"), 2, 4, 32, 16, 0, 0, 2])
    assert parts[files.WEIGHT] == model.graph.initializer[0].raw_data


def test_building_and_saving_are_reproducible(model, saved, device):
    assert build(model, device).serialize() == saved
    assert stoker.load(saved, device).serialize() == saved


def test_an_engine_of_format_1_loads(device, cache):
    engine = stoker.load(ROOT / "tests/fixtures/format1.engine", device)
    assert engine.metadata == {"author": "the model", "note": "kept for good"}
    x = np.array([[1, 2], [3, -4], [0, 1]], np.float16)
    assert_close(engine.run({"x": x}), {"h": np.array([[7, 10], [-9, -10], [3, 4]], np.float32)})


def test_another_builds_engine_is_recompiled_once(model, saved, device, cache):
    foreign = files.from_another_build(saved)
    engine, log = load_logging(foreign, device)
    assert sum("recompiling" in line and "another version" in line for line in log) == 1
    assert_runs(engine, model)
    assert [plan["usable"] for plan in engine.inspect()["plans"]] == [True, False]

    engine, log = load_logging(foreign, device)
    assert len(log) == 1 and "cached plan" in log[0]
    assert_runs(engine, model)
    with pytest.raises(stoker.Error, match="another version of Stoker, but compiling is forbidden"):
        stoker.load(foreign, device, forbid_compiling=True)


def test_another_builds_cpu_plan_is_replaced_by_the_load_and_not_by_a_run(model, cache):
    parts = files.sections(build(model, "cpu").serialize())
    relabelled = [(kind, data[:1] + b"?" + data[2:] if kind == files.PLAN else data) for kind, data in parts]
    engine, log = load_logging(files.assemble(relabelled), "cpu")
    assert any("recompiling" in line and "another version" in line for line in log)
    assert_runs(engine, model)


def test_a_damaged_or_unusable_cache_only_costs_time(model, saved, device, cache, monkeypatch):
    foreign = files.from_another_build(saved)
    stoker.load(foreign, device)
    (entry,) = cache.glob("plan-*")
    entry.write_bytes(entry.read_bytes()[:-100] + bytes(100))
    engine, log = load_logging(foreign, device)
    assert any("recompiling" in line for line in log)
    assert_runs(engine, model)
    monkeypatch.setenv("STOKER_CACHE_DIR", str(entry / "not a folder"))
    assert_runs(stoker.load(foreign, device), model)


def test_the_cache_drops_its_oldest_entries_and_nothing_else(saved, device, cache, monkeypatch):
    cache.mkdir()
    for age, name in enumerate(["newer.stoker-cache", "older.stoker-cache", "the user's"]):
        (cache / name).write_bytes(bytes(600_000))
        os.utime(cache / name, (1000 - age, 1000 - age))
    monkeypatch.setenv("STOKER_CACHE_MB", "1")
    stoker.load(files.from_another_build(saved), device)
    left = {path.name for path in cache.iterdir()}
    assert {"newer.stoker-cache", "the user's"} <= left and "older.stoker-cache" not in left


def test_several_targets_need_no_gpu_and_any_engine_can_be_retargeted(model, cache):
    if "STOKER_NVRTC" not in os.environ:
        pytest.skip("needs NVRTC")
    both = build(model, "cpu", targets="sm_75,cpu", metadata={"a": "b"}).serialize()
    engine = stoker.load(both, "cpu", forbid_compiling=True)
    assert [(plan["target"], plan["active"]) for plan in engine.inspect()["plans"]] == [("sm_75", False), ("cpu", True)]
    assert_runs(engine, model)

    gpu_only = stoker.build(both, "cpu", targets="sm_75").serialize()
    engine, log = load_logging(gpu_only, "cpu")
    assert any("recompiling the engine for cpu, since it was built for sm_75" in line for line in log)
    assert engine.metadata == {"a": "b"}
    assert_runs(engine, model)


def test_external_data_travels_in_the_engine(model, device, tmp_path, cache):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(copy, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    with pytest.raises(stoker.Error, match=r"external data file 'm\.data'"):
        build((tmp_path / "m.onnx").read_bytes(), device)
    engine = build(tmp_path / "m.onnx", device)
    for name in ("m.onnx", "m.data"):
        (tmp_path / name).write_bytes(b"")
    file = files.from_another_build(engine.serialize())
    assert_runs(stoker.load(file, device), model)

    (tmp_path / "out").mkdir()
    stoker.Model(file).save(tmp_path / "out/again.onnx")
    assert_runs(build(tmp_path / "out/again.onnx", device), model)


def test_a_json_header_before_the_engine_is_metadata(model, saved, device):
    header = json.dumps({"task": "detect", "stride": 32}).encode()
    engine = stoker.load(struct.pack("<i", len(header)) + header + saved, device)
    assert json.loads(engine.metadata["header"])["task"] == "detect"
    assert_runs(engine, model)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(saved, tmp_path):
    path = tmp_path / "m.engine"
    path.write_bytes(saved)
    full_disk = (
        "import resource, sys, stoker; engine = stoker.load(sys.argv[1], 'cpu');"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); engine.save(sys.argv[1])"
    )
    done = subprocess.run([sys.executable, "-c", full_disk, path], capture_output=True, text=True, check=False)
    assert "cannot write" in done.stderr
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == saved


def test_a_change_to_any_byte_is_diagnosed(model):
    file = build(model, "cpu").serialize()
    for at in range(len(file)):
        with pytest.raises(stoker.Error, match="damaged|truncated"):
            stoker.load(file[:at] + bytes([file[at] ^ 0x20]) + file[at + 1 :], "cpu")


def test_damage_is_placed_in_its_section(saved, device):
    names = ["settings", "ONNX model", "weight list", "weight", "signature", "plan", "plan data"]
    for name, (_, offset, size, _) in zip(names, files.table(saved), strict=True):
        if not size:
            continue
        with pytest.raises(stoker.Error, match=f"its {name} section"):
            stoker.load(saved[:offset] + bytes([saved[offset] ^ 1]) + saved[offset + 1 :], device)


@pytest.mark.parametrize(
    ("good", "bad"),
    [(b"\x02\x00\x01", b"\x02\x08\x01"), (b"\x02\x00\x01", b"\x02\x00\x03"), (b"x\x04\x06", b"x\x04\x08")],
    ids=["effort 4", "workspace limit -2", "min above opt"],
)
def test_settings_in_a_file_are_checked_as_options_are(model, good, bad):
    (kind, settings), *rest = files.sections(build(model, "cpu", shapes={"x": (3, 16)}).serialize())
    assert good in settings
    with pytest.raises(stoker.Error, match="contents make no sense"):
        stoker.load(files.assemble([(kind, settings.replace(good, bad, 1)), *rest]), "cpu")


def test_mangled_engines_are_named(saved, device):
    for file, words in [
        (saved[:-7], f"truncated: expected {len(saved)} bytes, found {len(saved) - 7}"),
        (saved[:40], f"truncated: expected {len(saved)} bytes, found 40"),
        (saved[:5], "truncated"),
        (saved.replace(b"\n", b"\r\n"), "text mode"),
        (saved.replace(b"\r\n", b"\n"), "text mode"),
        (saved.decode("latin-1").encode(), "text mode"),
        (files.assemble(files.sections(saved), version=3), "newer format: it says format 3"),
        (dict(files.sections(saved))[files.ONNX], "an ONNX model, not an engine"),
    ]:
        with pytest.raises(stoker.Error, match=words):
            stoker.load(file, device)


def test_mangled_models_are_named(model):
    file = model.SerializeToString()
    with pytest.raises(stoker.Error, match=r"truncated: expected at least \d+ bytes, found 300"):
        build(file[:300], "cpu")
    with pytest.raises(stoker.Error, match="text mode"):
        build(file.replace(b"\n", b"\r\n"), "cpu")


@pytest.mark.parametrize("producer", ["ORTModule", "TFL3 converter"])
def test_a_producers_name_is_no_mark_of_another_format(producer):
    model = parse("(float[N,16] x) => (float[N,16] y) { y = Neg(x) }")
    model.producer_name, x = producer, random(3, 16)
    assert_close(build(model, "cpu").run({"x": x}), {"y": -x})


def zipped(name):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr(name, "contents")
    return out.getvalue()


FOREIGN = {
    "empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "HTML page": b"\n\n<!DOCTYPE html><html><body>Not found</body></html>",
    "zip archive": zipped("model.onnx"),
    "gzip archive": gzip.compress(b"model", mtime=0),
    "PyTorch checkpoint .a zip": zipped("archive/data.pkl"),
    "PyTorch checkpoint or": pickle.dumps({}, protocol=2),
    "safetensors": struct.pack("<Q", 8) + b'{"w":{}}' + bytes(16),
    "UFF": b"\x08\x01\x10\x01\x1a\x06\x0a\x04name",
    "TensorRT plan": b"ftrt" + bytes(60),
    "not a.* (ONNX model|Stoker engine)": b"some notes\n",
}


@pytest.mark.parametrize("words", FOREIGN)
@pytest.mark.parametrize("read", [stoker.build, stoker.load])
def test_foreign_files_are_named(read, words, tmp_path):
    (tmp_path / "file").write_bytes(FOREIGN[words])
    with pytest.raises(stoker.Error, match=f"/file': the file is .*{words}"):
        read(tmp_path / "file", "cpu")
