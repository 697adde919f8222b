"""Operators whose work lies along one long axis, which a GPU has to share out in special ways."""

import numpy as np
import pytest

import stoker
from nets import EFFORT
from support import assert_close, build, parse, random, reference


@pytest.fixture
def run(device):
    """Compares with the reference, and on a GPU checks that a kernel named `uses` was in the running."""

    def check(model, uses, *feeds, tolerance=1e-5, expect=None, **options):
        messages = []
        effort = EFFORT if device == "cuda" else 0
        engine = build(model, device, effort=effort, log=lambda _, text: messages.append(text), **options)
        assert not [message for message in messages if "wrong result" in message or "left out" in message]
        for inputs in feeds:
            expected = expect(**inputs) if expect else reference(model, inputs)
            assert_close(engine.run(inputs), expected, tolerance)
        if device == "cuda":
            untuned = build(model, device, **options) if effort else engine
            assert uses in [kernel["name"] for kernel in untuned.inspect()["plans"][0]["schedules"][0]["kernels"]]
        return engine

    return check


# ---- Few rows ----


@pytest.mark.parametrize(
    ("shape", "operator"),
    [
        ("2,20001", "ReduceSum(x, last)"),
        ("1,3,16384", "ReduceMax(x, last)"),
        ("9000,6", "ReduceMean(x, first)"),
        ("1100,72", "ReduceMin(x, first)"),
    ],
)
def test_reduce(run, shape, operator):
    rank = ",".join("?" for _ in shape.split(","))
    model = parse(f"(float[{shape}] x) => (float[{rank}] y) {{ y = {operator} }}", first=[0], last=[-1])
    run(model, "reduce in pieces", {"x": random(*map(int, shape.split(","))) + 1})


@pytest.mark.parametrize("shape", [(2, 17000), (17000, 2)])
def test_argmax_takes_the_first_of_equals(run, shape):
    axis = shape.index(17000)
    model = parse(f"(float[{shape[0]},{shape[1]}] x) => (int64[?,?] y) {{ y = ArgMax<axis={axis}>(x) }}")
    x = random(*shape, dtype=np.int32, low=0, high=3000).astype(np.float32)
    run(model, "reduce in pieces", {"x": x})


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("int64", np.int64)])
def test_cumulative_sum_of_any_length(run, name, dtype):
    model = parse(f"({name}[2,N] x) => ({name}[?,?] y) {{ y = CumSum(x, axis) }}", axis=1)
    feeds = [{"x": random(2, length, dtype=np.int8).astype(dtype)} for length in (0, 1, 300, 4097, 21001)]
    run(model, "prefix in pieces", *feeds, tolerance=0)


@pytest.mark.smoke("sm_89")
def test_non_zero_of_any_size(run):
    model = parse("(bool[H,W] x) => (int64[2,?] y) { y = NonZero(x) }")
    run(model, "reduce in pieces", *({"x": random(*shape, dtype=bool)} for shape in [(3, 5), (130, 131), (0, 4)]))


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
def test_softmax_with_masked_stretches(run, operator):
    x = random(2, 17001) * 4
    x[0, :9000] = -np.inf
    run(parse(f"(float[2,17001] x) => (float[?,?] y) {{ y = {operator}(x) }}"), "softmax in pieces", {"x": x})


def test_norm_far_from_zero(run):
    model = parse("(float[2,20000] x) => (float[?,?] y) { y = LayerNormalization(x, w) }", w=random(20000))

    def exact(x):
        x = x.astype(np.float64)
        normal = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return {"y": (normal * np.frombuffer(model.graph.initializer[0].raw_data, np.float32)).astype(np.float32)}

    run(model, "norm in pieces", {"x": random(2, 20000) + 300}, expect=exact, tolerance=1e-4)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 4e-3)])
def test_instance_norm_between_convolutions(run, precision, tolerance):
    model = parse(
        """(float[N,2,T] x) => (float[?,?,?] y) {
            a = Conv(x, u)  b = InstanceNormalization(a, scale, shift)  c = Relu(b)  y = Conv<strides=[4]>(c, v)
        }""",
        u=random(40, 2, 3),
        v=random(8, 40, 1),
        scale=random(40),
        shift=random(40),
    )
    feeds = [{"x": random(2, 2, 30)}, {"x": random(1, 2, 1500)}]
    run(model, "image norm in pieces, 2 a multiprocessor", *feeds, precision=precision, tolerance=tolerance)


# ---- Sorting ----


def stable_top(x, k, largest):
    order = np.argsort(-x if largest else x, axis=-1, kind="stable")[..., : k[0]]
    return {"values": np.take_along_axis(x, order, -1), "places": order}


@pytest.mark.parametrize(
    ("name", "dtype", "largest"),
    [("float", np.float32, 1), ("int32", np.int32, 0), ("double", np.float64, 0), ("int64", np.int64, 1)],
)
def test_top_k_is_stable_at_any_length(run, name, dtype, largest):
    model = parse(
        f"""({name}[2,N] x, int64[1] k) => ({name}[?,?] values, int64[?,?] places) {{
            values, places = TopK<largest={largest}>(x, k)
        }}"""
    )
    sizes = [(1, 1), (77, 0), (2304, 2304), (2305, 30), (7000, 7000)] + [(21000, 2400)] * (name == "float")
    feeds = [
        {"x": random(2, n, dtype=np.int32, low=-900, high=900).astype(dtype), "k": np.array([k])} for n, k in sizes
    ]
    run(model, "merge sort", *feeds, tolerance=0, expect=lambda x, k: stable_top(x, k, largest))


def test_the_top_of_many_rows(run):
    model = parse(
        "(float[140,2400] x) => (float[?,?] values, int64[?,?] places) { values, places = TopK(x, k) }", k=[5]
    )
    x = random(140, 2400, dtype=np.int8, low=-100, high=100).astype(np.float32)
    run(model, "general sort", {"x": x}, tolerance=0, expect=lambda x: stable_top(x, [5], largest=True))


def scatters(dtype):
    for m, n in [(5, 3), (40, 4700), (3000, 700)]:
        at = random(2, n, dtype=np.int64, low=-m, high=m)
        yield {"x": random(2, m, dtype=dtype), "at": at, "updates": random(2, n, dtype=dtype)}


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max"])
def test_scatter_applies_updates_in_order(run, reduction):
    model = parse(
        f"""(double[2,M] x, int64[2,N] at, double[2,N] updates) => (double[?,?] y) {{
            y = ScatterElements<axis=1, reduction="{reduction}">(x, at, updates)
        }}"""
    )
    run(model, "tallied scatter" if reduction == "none" else "sorted scatter", *scatters(np.float64), tolerance=0)


@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("int64", np.int64), ("int8", np.int8)])
@pytest.mark.parametrize("reduction", ["add", "min", "max"])
def test_scatter_combines_updates_that_meet(run, reduction, kind, dtype):
    ports = f"({kind}[2,M] x, int64[2,N] at, {kind}[2,N] updates) => ({kind}[?,?] y)"
    model = parse(f'{ports} {{ y = ScatterElements<axis=1, reduction="{reduction}">(x, at, updates) }}')
    run(model, "tallied scatter", *scatters(dtype))


@pytest.mark.smoke("sm_80")
def test_scattered_sums_of_any_magnitude(run):
    model = parse('(float[8] x, int64[N] at, float[N] u) => (y) { y = ScatterElements<reduction="add">(x, at, u) }')
    pairs = [
        (1e38, 2e38),
        (1e-44, 3e-45),
        (1e-20, 1e-25),
        (np.inf, 1),
        (-np.inf, -np.inf),
        (np.inf, -np.inf),
        (1, np.nan),
    ]
    inputs = {"x": np.zeros(8, np.float32), "at": np.arange(14) // 2, "u": np.float32(pairs).ravel()}
    found = run(model, "tallied scatter", inputs).run(inputs)["y"]
    np.testing.assert_array_equal(found, reference(model, inputs)["y"])


def test_rows_that_replace_one_another(run):
    model = parse("(float[50,6] x, int64[N,1] at, float[N,6] updates) => (y) { y = ScatterND(x, at, updates) }")
    inputs = {"x": random(50, 6), "at": random(90, 1, dtype=np.int64, low=-50, high=50), "updates": random(90, 6)}
    engine = run(model, "tallied scatter", inputs, tolerance=0)
    inputs["at"][70] = 50
    with pytest.raises(stoker.Error, match="index 50"):
        engine.run(inputs)


@pytest.mark.smoke("sm_89")
def test_scatter_of_rows(run):
    model = parse(
        """(float[50,6] x, int64[1100,1] at, float[1100,6] updates) => (float[?,?] y) {
            y = ScatterND<reduction="add">(x, at, updates)
        }"""
    )
    inputs = {"x": random(50, 6), "at": random(1100, 1, dtype=np.int64, low=0, high=50), "updates": random(1100, 6)}
    engine = run(model, "sorted scatter", inputs)
    inputs["at"][700] = 50
    with pytest.raises(stoker.Error, match="50"):
        engine.run(inputs)


# ---- Non-maximum suppression ----


def detections(count):
    corners = random(1, count, 2) * 3
    return {
        "boxes": np.concatenate([corners, corners + 2 + abs(random(1, count, 2))], 2),
        "scores": random(1, 2, count),
    }


def test_suppression_of_any_number_of_boxes(run):
    model = parse(
        """(float[1,N,4] boxes, float[1,2,N] scores) => (int64[?,3] kept) {
            kept = NonMaxSuppression(boxes, scores, most, overlap, least)
        }""",
        most=[5000],
        overlap=np.float32([0.4]),
        least=np.float32([-1.5]),
    )
    # Each box of a chain overlaps its neighbours alone, so every decision hangs on the one before.
    starts = np.arange(200, dtype=np.float32).reshape(1, -1, 1) * np.float32([0, 1])
    chain = {"boxes": np.concatenate([starts, starts + 3], 2), "scores": np.tile(1 - starts[..., 1] / 200, (1, 2, 1))}
    run(model, "nms by masks", detections(40), detections(1300), chain)


@pytest.mark.smoke("sm_89")
def test_suppression_without_scratch(run):
    model = parse(
        """(float[1,1100,4] boxes, float[1,2,1100] scores) => (int64[?,3] kept) {
            kept = NonMaxSuppression(boxes, scores, most, overlap)
        }""",
        most=[5000],
        overlap=np.float32([0.3]),
    )
    run(model, "general nms", detections(1100), workspace_limit=0)
