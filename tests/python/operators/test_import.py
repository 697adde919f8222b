"""Models as they really arrive, and what is said about those that cannot be built."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import stoker
from support import assert_close, build, check, make_model, node, parse, random

pytestmark = pytest.mark.filterwarnings("ignore:compiling a plan on first use")


def failure(model):
    with pytest.raises(stoker.Error) as caught:
        build(model, "cpu")
    return str(caught.value)


def plans(engine):
    return len(engine.inspect()["plans"])


def test_nodes_out_of_order_and_a_body_that_uses_a_later_value(device):
    model = parse("""(bool c, float[N] x) => (float[N] y) {
        y = Mul(r, a)
        r = If(c) <then_branch = t () => (float[N] p) { p = Add(q, b)  q = Neg(b) },
                   else_branch = e () => (float[N] s) { s = Identity(b) }>
        b = Exp(a)
        a = Relu(x) }""")  # fmt: skip
    x = random(5)
    a = np.maximum(x, 0)
    assert_close(build(model, device).run({"c": np.array(False), "x": x})["y"], np.exp(a) * a)


def test_a_long_chain_in_reverse(device):
    nodes = [node("Identity", f"v{i}", f"v{i + 1}") for i in reversed(range(100_000))]
    x = random(2)
    model = make_model(nodes, {"v0": x}, {"v100000": x})
    assert_close(build(model, device).run({"v0": x})["v100000"], x)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("a = Add(x, y)  y = Relu(a)", "cycle"),
        ("y = Relu(x)  y = Neg(x)", "'y' is defined twice"),
        ("y = Add(x, ghost)", "nothing defines 'ghost'"),
        ("z = Relu(x)", "nothing defines 'y'"),
    ],
)
def test_broken_wiring(body, words):
    assert words in failure(parse(f"(float[2] x) => (float[2] y) {{ {body} }}"))


def test_all_problems_are_listed_at_once():
    message = failure(parse("""(bool c, float[2,3] x) => (float[] y, float[] z, float[] v) {
        [first] a = acme.Blur(x)
        [second] b = acme.Blur(a)
        y = If(c) <then_branch = t () => (float[] p) { [deep] p = Sharpen(b) },
                   else_branch = e () => (float[] q) { q = Neg(b) }>
        [product] z = MatMul(x, x)
        v = Relu(z) }""", domains=["acme"]))  # fmt: skip
    assert "3 problems" in message
    assert "2 nodes, 'first', 'second' (Blur, domain acme, opset 1): the operator is not supported" in message
    assert "node 'deep' (Sharpen, domain ai.onnx, opset 21)" in message
    assert "node 'product' (MatMul, domain ai.onnx, opset 21): the inner size of a matrix product is 3" in message


def test_an_unsupported_operator_is_found_behind_a_value_that_only_a_run_has():
    model = parse("(float[2,3] x, int64[1] axes) => (float[] y) { s = ReduceSum(x, axes)  y = Sharpen(s) }")
    assert "Sharpen" in failure(model)


def test_what_no_output_needs_may_be_unsupported(device):
    model = parse(
        "(float[2] x) => (float[2] y) { unused = Sharpen(x, words)  y = Neg(x) }", words=np.array(["a"], object)
    )
    x = random(2)
    assert_close(build(model, device).run({"x": x})["y"], -x)


def test_stale_annotations_odd_names_and_odd_outputs(device):
    x, w, name = random(2, 3), random(3), 'a %s "näme":0\n'
    nodes = [node("Add", [name, "w"], ["sum"]), node("Relu", "sum", "y")]
    outputs = {key: (np.float32, [7]) for key in ("y", "sum", name, "w")}
    model = make_model(nodes, {name: (np.float32, ["N", 3]), "w": w}, outputs, {"w": w})
    model.graph.value_info.append(helper.make_tensor_value_info("sum", TensorProto.INT8, [1]))
    assert_close(build(model, device).run({name: x}), {"y": np.maximum(x + w, 0), "sum": x + w, name: x, "w": w})


@pytest.mark.parametrize("size", ["?", "None", "", -1, None])
def test_placeholder_sizes_are_not_taken_to_be_equal(device, size):
    x = random(2, 5)
    model = make_model([node("Transpose", "x", "y")], {"x": (np.float32, [size, size])}, {"y": (np.float32, None)})
    assert_close(build(model, device).run({"x": x})["y"], x.T)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer(device, indices):
    model = parse("(float[2,3] x) => (float[2,3] y) { y = Add(x, w) }")
    values = numpy_helper.from_array(np.float32([7, 9]), "w")
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    )
    x = random(2, 3)
    assert_close(build(model, device).run({"x": x})["y"], x + np.float32([[0, 7, 0], [0, 0, 9]]))
    model.graph.sparse_initializer[0].dims[1] = 2
    assert "index out of range" in failure(model)


# ---- Specialisation ----


def test_an_input_of_unknown_rank_gets_a_plan_for_each_rank(device):
    model = parse("(float[] x) => (float[] y) { y = Softmax(x) }")
    assert plans(check(model, device, *({"x": random(*shape)} for shape in ((3,), (2, 4), (5, 1), (7,))))) == 2


def test_axes_computed_from_an_input_pin_only_that_input(device):
    model = parse("""(float[N,3,4] x, int32[1] a) => (float[] y) {
        wide = Cast<to=7>(a)
        axes = Add(wide, one)
        y = ReduceSum<keepdims=0>(x, axes) }""", one=[1])  # fmt: skip
    feeds = ({"x": random(n, 3, 4), "a": np.int32([a])} for n, a in ((2, 0), (5, 0), (2, 1), (3, 0)))
    assert plans(check(model, device, *feeds)) == 2


def test_axes_computed_from_a_shape_do_not_pin_the_values(device):
    model = parse("""(float[2,3,4] x, float[N] z) => (float[] y) {
        axes = Shape(z)
        y = ReduceSum<keepdims=0>(x, axes) }""")  # fmt: skip
    assert plans(check(model, device, *({"x": random(2, 3, 4), "z": random(n)} for n in (1, 2, 1, 2)))) == 2


def test_a_shape_whose_length_is_dynamic(device):
    model = parse("(float[N] x, int64[R] s) => (float[] y) { y = Reshape(x, s) }")
    check(model, device, *({"x": random(12), "s": np.int64(s)} for s in ([3, 4], [2, -1, 2], [6, 2])))


def test_an_axis_that_depends_on_a_large_input_is_refused():
    message = failure(parse("""(float[2,5000] x) => (float[] y) {
        best = ArgMax<axis=0, keepdims=0>(x)
        axes = ReduceMax(best)
        y = ReduceSum<keepdims=0>(x, axes) }"""))  # fmt: skip
    assert "depends on the data in input 'x'" in message


# ---- External data ----


@pytest.fixture
def stored(tmp_path):
    """A model in a folder of its own with its weights in another file, and a function that checks a path to it."""
    w, b, x = random(4, 300), random(300), random(2, 4)
    model = parse("(float[N,4] x) => (float[N,300] y) { y = Gemm(x, w, b) }", w=w, b=b)
    path = tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    return path, lambda at: assert_close(build(at, "cpu").run({"x": x})["y"], x @ w + b)


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = location
    path.write_bytes(model.SerializeToString())


def test_external_data_is_found_beside_the_model(stored, monkeypatch):
    path, works = stored
    works(path)
    (path.parent / "data").mkdir()
    (path.parent / "weights.bin").rename(path.parent / "data" / "w..bin")
    relocate(path, "data/w..bin")
    monkeypatch.chdir(path.parent)
    works("model.onnx")


def test_external_data_in_the_layout_of_hugging_faces_cache(stored, tmp_path):
    path, works = stored
    (tmp_path / "blobs").mkdir()
    for index, file in enumerate(list(path.parent.iterdir())):
        file.rename(tmp_path / "blobs" / str(index))
        file.symlink_to(f"../blobs/{index}")
    works(path)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(stored, tmp_path, way):
    path, _ = stored
    outside = (path.parent / "weights.bin").rename(tmp_path / "model.bin")
    if way == "link":
        (path.parent / "weights.bin").symlink_to(outside)
    else:
        relocate(path, "../model.bin" if way == "relative" else str(outside))
    assert "outside the model's folder" in failure(path)


def test_external_data_that_is_short_or_missing(stored):
    path, _ = stored
    data = path.parent / "weights.bin"
    data.write_bytes(data.read_bytes()[:-8])
    assert "too few for tensor 'b'" in failure(path)
    data.unlink()
    assert "weights.bin" in failure(path)
    assert "weights.bin" in failure(path.read_bytes())


def test_an_input_too_small_for_the_convolutions_is_named(device):
    model = parse(
        "(float[1,1,T] x) => (float[1,1,U] y) { h = Conv<strides=[2]>(x, w)  y = Conv(h, w) }", w=random(1, 1, 3)
    )
    engine = check(model, device, {"x": random(1, 1, 7)})
    with pytest.raises(stoker.Error, match="dimension 2 of the input 'x' is 6, but the model needs at least 7"):
        engine.run({"x": random(1, 1, 6)})


def test_the_opset_is_not_guessed():
    model = parse("(float[2,3,4] x) => (float[2,3,4] y) { y = Softmax(x) }")
    del model.opset_import[:]
    assert "does not say which opset" in failure(model)
