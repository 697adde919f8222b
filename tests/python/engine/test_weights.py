"""An engine holds each weight once, as exactly as it was asked to, and depends on no file."""

import os
import pickle
import stat
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import engine_files as files
import fixture_engines as fixtures
import stoker
from selection import smoke
from support import ROOT, assert_close, build, check, parse, random, reference

pytestmark = pytest.mark.filterwarnings("ignore:.*compiling:RuntimeWarning")
FIXTURES = ROOT / "tests" / "fixtures"


def network(seed=0):
    return parse(
        """(float[N,32,4,4] x) => (float[N,64] y) {
             c = Conv<pads=[1,1,1,1]>(x, filters)  r = Relu(c)  f = Flatten(r)  y = Gemm<transB=1>(f, w, b) }""",
        filters=random(128, 32, 3, 3, seed=seed) / 16,
        w=random(64, 2048, seed=seed) / 32,
        b=random(64, seed=seed),
    )


FEED = {"x": abs(random(2, 32, 4, 4, seed=9))}


@pytest.mark.parametrize(
    ("weights", "precision", "most", "tolerance"),
    [("exact", "fp32", 1.02, 1e-4), ("compact", "fp16", 0.52, 4e-3), ("compact", "int8", 0.28, 3e-2)],
)
def test_size_and_results(weights, precision, most, tolerance):
    model = network()
    engine = build(model, "cpu", weights=weights, precision=precision, calibration=[FEED])
    saved = engine.serialize()
    assert len(saved) < most * model.ByteSize()
    assert_close(engine.run(FEED), reference(model, FEED), tolerance)
    for file in (saved, files.from_another_build(saved)):
        assert_close(stoker.load(file, "cpu").run(FEED), engine.run(FEED), 0)


def test_compact_weights_that_would_overflow_stay_wide():
    model = parse("(float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=random(64, 64) * 1e6)
    check(model, "cpu", {"x": random(1, 64)}, precision="fp16", weights="compact")


def test_targets_share_the_weights():
    model = network()
    saved = build(model, "cpu", targets="cpu,cpu:baseline").serialize()
    assert len(saved) < 1.02 * model.ByteSize()
    assert [plan["target"] for plan in stoker.load(saved, "cpu").inspect()["plans"]] == ["cpu", "cpu:baseline"]


def test_a_named_instruction_set_serves_any_processor_that_has_it():
    engine = stoker.load(build(network(), "cpu", targets="cpu:baseline").serialize(), "cpu", forbid_compiling=True)
    assert_close(engine.run(FEED), reference(network(), FEED))
    with pytest.raises(stoker.Error, match="no target 'cpu:avx9'"):
        build(network(), "cpu", targets="cpu:avx9")


def test_a_weightless_engine_takes_its_weights_at_load(device):
    model, other = network(), network(seed=1)
    saved = build(model, device, weights="none").serialize()
    assert model.graph.initializer[0].raw_data[:64] not in saved
    for file in (saved, files.from_another_build(saved)):
        assert_close(stoker.load(file, device, weights_from=model).run(FEED), reference(model, FEED))
        assert_close(stoker.load(file, device, weights_from=other).run(FEED), reference(other, FEED))
        with pytest.raises(stoker.Error, match="without its weights"):
            stoker.load(file, device)

    other.graph.initializer[2].CopyFrom(numpy_helper.from_array(random(65), "b"))
    with pytest.raises(stoker.Error, match=r"'b' is given as float32 \[65\]"):
        stoker.load(saved, device, weights_from=other)
    del other.graph.initializer[2]
    with pytest.raises(stoker.Error, match="'b' is missing"):
        stoker.load(saved, device, weights_from=other)


def test_weights_may_come_after_the_load(device):
    engine = stoker.load(build(network(), device, weights="none").serialize(), device, defer_weights=True)
    with pytest.raises(stoker.Error, match="without its weights"):
        engine.run(FEED)
    engine.refit(network())
    assert_close(engine.run(FEED), reference(network(), FEED))


def test_a_weightless_engine_is_pickled_with_the_weights_that_it_has(device):
    built = build(network(), device, weights="none")
    copy = pickle.loads(pickle.dumps(stoker.load(built.serialize(), device, weights_from=network(seed=1))))
    assert_close(copy.run(FEED), reference(network(seed=1), FEED))
    assert len(copy.serialize()) == len(built.serialize())
    waiting = pickle.loads(pickle.dumps(stoker.load(built.serialize(), device, defer_weights=True)))
    waiting.refit(network())
    assert_close(waiting.run(FEED), reference(network(), FEED))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"targets": "cpu,cpu:baseline"},
        {"precision": "fp16", "weights": "compact"},
        {"precision": "int8", "calibration": [FEED]},
        {"precision": "int8", "clips": {"x": (0, 4), "f": (0, 8)}},
    ],
)
def test_plans_are_cached_beside_any_option(options, tmp_path, monkeypatch):
    def cached_build(model):
        log = []
        engine = build(model, "cpu", cache_plans=True, log=lambda _, line: log.append(line), **options)
        return engine.serialize(), any("built a plan" in line for line in log)

    monkeypatch.setenv("STOKER_CACHE_DIR", str(tmp_path))
    first, compiled = cached_build(network())
    assert compiled and cached_build(network()) == (first, False)
    assert cached_build(network(seed=1))[1]


def test_plans_cannot_be_cached_with_an_error_budget():
    with pytest.raises(stoker.Error, match="cannot be cached with `max_error`"):
        build(network(), "cpu", precision="int8", calibration=[FEED], max_error=0.1, cache_plans=True)


@pytest.mark.parametrize("dtype", [np.float32, smoke("sm_90", np.float16)])
def test_weights_come_back_from_their_packed_copies(device, dtype):
    kind = {np.float32: "float", np.float16: "float16"}[dtype]
    weights = {name: random(192, 192, dtype=dtype) / 16 for name in ("q", "k", "table")}
    model = parse(
        f"""(int64[4] ids) => ({kind}[4,4] y) {{ x = Gather(table, ids)  a = MatMul(x, q)  b = Gemm<transB=1>(x, k)
             t = Transpose(b)  y = MatMul(a, t) }}""",
        **weights,
    )
    again = onnx.load_from_string(stoker.Model(build(model, device).serialize()).serialize())
    assert_close({w.name: numpy_helper.to_array(w) for w in again.graph.initializer}, weights, 0)


@pytest.mark.parametrize(
    ("op", "bits"), [("MatMulNBits", 2), ("MatMulNBits", 4), ("MatMulNBits", 8), ("MatMulBnb4", 4)]
)
def test_codes_come_back_from_their_packed_copies(op, bits):
    weights = {"w": random(1000, 32, 4 * bits, dtype=np.uint8, high=256), "s": random(1000 * 32)}
    width = f"bits={bits}, " if op == "MatMulNBits" else ""
    text = f"(float[1,1024] x) => (float[1,1000] y) {{ y = com.microsoft.{op}<{width}K=1024, N=1000, block_size=32>(x, w, s) }}"
    again = stoker.Model(build(parse(text, domains=["com.microsoft"], **weights), "cpu").serialize()).serialize()
    assert_close({w.name: numpy_helper.to_array(w) for w in onnx.load_from_string(again).graph.initializer}, weights, 0)


MEASURE_LOAD = """
import mmap, sys, stoker
def resident(): return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE
before = resident()
engine = eval(sys.argv[2])
print(resident() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's account of memory")
@pytest.mark.parametrize(
    "call", ["stoker.load(sys.argv[1], 'cpu', threads=1)", "stoker.build(stoker.Model(sys.argv[1]), 'cpu', threads=1)"]
)
def test_an_engine_has_each_weight_once(tmp_path, call):
    model = parse("(float[1,2048] x) => (float[1,4096] y) { y = MatMul(x, w) }", w=np.ones((2048, 4096), np.float32))
    build(model, "cpu").save(tmp_path / "m.engine")
    grown = int(subprocess.check_output([sys.executable, "-c", MEASURE_LOAD, tmp_path / "m.engine", call]))
    assert grown < 1.5 * model.ByteSize()


# ---- Nothing that the outputs do not need ----


def test_an_engine_holds_no_cut_weights_and_no_doc_strings():
    model = fixtures.model()
    model.doc_string = model.graph.node[0].doc_string = model.graph.initializer[0].doc_string = "/home/private.py"
    model.graph.node[0].metadata_props.add(key="stack_trace", value="/home/private.py")
    cut = stoker.Model(model)
    cut.set_outputs(["features"])
    engine = build(cut, "cpu")
    saved = engine.serialize()
    assert [weight.name for weight in engine.weights] == ["w", "b"]
    assert b"private" not in saved
    assert [node.op_type for node in stoker.Model(saved).nodes] == ["MatMul", "Add", "Relu"]


def test_saving_a_cut_model_saves_the_cut(tmp_path):
    cut = stoker.Model(fixtures.model())
    cut.set_input("h", np.float32, [-1, 32])
    cut.set_outputs(["features"])
    cut.save(tmp_path / "cut.onnx")
    saved = onnx.load(tmp_path / "cut.onnx")
    onnx.checker.check_model(saved, full_check=True)
    assert [weight.name for weight in saved.graph.initializer] == ["b"]
    assert_close(reference(saved, {"h": fixtures.X @ fixtures.WEIGHTS["w"]}), {"features": fixtures.FEATURES})


# ---- Files ----


def save_with_external_data(folder):
    onnx.save(network(), folder / "m.onnx", save_as_external_data=True, location="m.data")
    return folder / "m.onnx", folder / "m.data"


def test_nothing_done_to_a_file_after_it_was_opened_matters(tmp_path, device):
    paths = [*save_with_external_data(tmp_path), tmp_path / "m.engine"]
    model = stoker.Model(paths[0])
    build(model, device).save(paths[2])
    engine, saved = stoker.load(paths[2], device), paths[2].read_bytes()
    for path in paths:
        os.truncate(path, 0)
    assert engine.serialize() == saved
    for each in (engine, build(model, device)):
        assert_close(each.run(FEED), reference(network(), FEED))


def test_an_engine_is_not_saved_over_a_model(tmp_path):
    model, data = save_with_external_data(tmp_path)
    onnx.save(fixtures.model(), tmp_path / "other.onnx")
    engine = build(model, "cpu")
    for path in (model, data, tmp_path / "other.onnx"):
        before = path.read_bytes()
        with pytest.raises(stoker.Error, match="would destroy"):
            engine.save(path)
        assert path.read_bytes() == before


@pytest.mark.parametrize(
    "words",
    [
        "build m.onnx -o m.data",
        "build . -o m.onnx",
        "inspect m.onnx --html m.data",
        "inspect m.onnx --extract m.data",
        "bench m.onnx --duration 0.01 --trace ./m.data",
        "bench m.onnx --duration 0.01 --html new --trace ./new",
        "build m.onnx -o new --timing-cache new",
    ],
)
def test_commands_destroy_no_input_and_lose_no_output(tmp_path, shell, words):
    before = {path: path.read_bytes() for path in save_with_external_data(tmp_path)}
    done = shell.call(*words.split(), status=2 if "new" in words else 1)
    assert any(cause in done.stderr for cause in ("would destroy", "overwrite each other", "own external data"))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("words", ["build m.onnx -o out", "inspect m.onnx --html out"])
def test_a_replaced_file_keeps_its_permissions(tmp_path, shell, words):
    save_with_external_data(tmp_path)
    out = tmp_path / "out"
    out.write_bytes(b"old")
    out.chmod(0o440)
    shell.call(*words.split(), status=1)
    assert out.read_bytes() == b"old"
    out.chmod(0o640)
    shell.call(*words.split())
    assert (out.read_bytes() != b"old", stat.S_IMODE(out.stat().st_mode)) == (True, 0o640)


def test_two_outputs_cannot_share_memory(device):
    context = build(parse("(float[2] x) => (float[2] y, float[2] z) { y = Relu(x)  z = Neg(x) }"), device).context()
    feed, memory = {"x": np.array([1, -2], np.float32)}, np.zeros(4, np.float32)
    for y, z in [(memory[:2], memory[:2]), (memory[:2], memory[1:3]), (memory[::2], memory[1:3])]:
        with pytest.raises(stoker.Error, match="'y' and 'z' share memory"):
            context.run(feed, outputs={"y": y, "z": z})
    context.run(feed, outputs={"y": memory[::2], "z": memory[1::2]})
    assert memory.tolist() == [1, -1, 0, 2]


# ---- Every format ----


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format*-*.engine")), ids=lambda path: path.stem)
def test_engines_of_every_format_load_whole(path, device):
    kind = path.stem.partition("-")[2]
    supply = {"weights_from": fixtures.model()} if kind == "weightless" else {}
    converted = stoker.build(path, device, effort=0, **supply).serialize()
    assert converted[8] == 2
    for file in (path, converted):
        engine = stoker.load(file, device, **supply)
        if kind == "cut":
            assert [weight.name for weight in engine.weights] == ["b"]
            assert_close(engine.run({"h": fixtures.X @ fixtures.WEIGHTS["w"]}), {"features": fixtures.FEATURES})
        else:
            assert_close(engine.run({"x": fixtures.X}), {"y": fixtures.Y}, 3e-2 if kind[0] == "c" else 3e-3)
        if kind == "calibrated":
            assert (engine.metadata, engine.inspect()["plans"][0]["precision"]) == ({"made": "for a test"}, "int8")


def test_constant_nodes_and_bodies_have_weights_too():
    def branch(name):
        nodes = [helper.make_node("Identity", ["w"], [name])]
        return helper.make_graph(
            nodes, name, [], [onnx.ValueInfoProto(name=name)], [numpy_helper.from_array(random(2), "w")]
        )

    model = parse("(bool c) => (float[2] y) { k = Constant<value=float[2] {1, 2}>()  y = Add(k, picked) }")
    model.graph.node.insert(
        0, helper.make_node("If", ["c"], ["picked"], then_branch=branch("a"), else_branch=branch("b"))
    )
    assert sorted(weight.name for weight in check(model, "cpu", {"c": np.array(True)}).weights) == ["k", "w", "w#2"]
