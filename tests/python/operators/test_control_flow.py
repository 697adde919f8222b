"""If, Loop, Scan, sequences, optionals and functions."""

import numpy as np
import onnx.parser
import pytest

import stoker
from support import assert_close, build, check, parse, random

pytestmark = pytest.mark.filterwarnings("ignore:compiling a plan on first use")


def flag(value):
    return np.array(value, np.bool_)


def count(value):
    return np.array(value, np.int64)


def plans(engine):
    return len(engine.inspect()["plans"])


def test_branches_differ_in_shape(device):
    model = parse("""(bool c, float[N,4] x) => (float[M,K] y) {
        h = Relu(x)
        r = If(c) <then_branch = t () => (float[A,B] a) { a = Concat<axis=0>(h, x) },
                   else_branch = e () => (float[A,B] b) { b = MatMul(h, w) }>
        y = Mul(r, r) }""", w=random(4, 3))  # fmt: skip
    check(model, device, *({"c": flag(c), "x": random(n, 4)} for c, n in ((1, 2), (0, 2), (0, 5), (1, 0))))


def test_branches_differ_in_rank_and_the_condition_is_data(device):
    model = parse("""(float[N,4] x) => (float[] y, int64[R] s) {
        total = ReduceSum<keepdims=0>(x)
        c = Greater(total, zero)
        r = If(c) <then_branch = t () => (float[] a) { a = Reshape(x, flat) },
                   else_branch = e () => (float[] b) { b = Transpose(x) }>
        y = Softmax(r)
        s = Shape(y) }""", zero=np.float32(0), flat=[-1])  # fmt: skip
    engine = check(model, device, *({"x": random(n, 4) + shift} for n, shift in ((2, 9), (3, -9), (5, 9))))
    assert plans(engine) == 1


def test_a_squeeze_that_applies_only_to_size_one(device):
    """PyTorch exports x.squeeze(1) so, and what follows often suits only one branch."""
    model = parse("""(float[N,M,4] x) => (float[A,B] y) {
        s = Shape<start=1, end=2>(x)
        c = Equal(s, one)
        r = If(c) <then_branch = t () => (float[] a) { a = Squeeze(x, one) },
                   else_branch = e () => (float[] b) { b = Identity(x) }>
        y = Gemm(r, w) }""", one=[1], w=random(4, 3))  # fmt: skip
    engine = check(model, device, {"x": random(2, 1, 4)}, {"x": random(5, 1, 4)})
    assert plans(engine) == 1
    with pytest.raises(stoker.Error, match=r"must be \[\?,1,4\]"):
        engine.run({"x": random(2, 3, 4)})


def test_a_constant_condition_imports_one_branch(device):
    model = parse("""(float[3] x) => (float[3] y) {
        y = If(c) <then_branch = t () => (float[3] a) { a = Neg(x) },
                   else_branch = e () => (float[3] b) { b = nowhere.Missing(x) }> }""", domains=["nowhere"], c=True)  # fmt: skip
    x = random(3)
    assert_close(build(model, device).run({"x": x})["y"], -x)


def test_a_loop_grows_swaps_and_stacks(device):
    model = parse("""(int64 n, bool go, float[N] x, float[N] z) => (float[G] grown, float[N] a, float[N] b, float[T,N] rows) {
        grown, a, b, rows = Loop(n, go, x, x, z) <body = body (int64 i, bool c, float[P] g, float[N] p, float[N] q)
                => (bool c2, float[Q] g2, float[N] p2, float[N] q2, float[N] row) {
            c2 = Identity(c)
            f = Cast<to=1>(i)
            row = Add(p, f)
            g2 = Concat<axis=0>(g, row)
            p2 = Identity(q)
            q2 = Identity(p) }> }""")  # fmt: skip
    cases = ((3, 1, 2), (1, 1, 5), (40, 1, 3))
    engine = check(
        model, device, *({"n": count(n), "go": flag(go), "x": random(k), "z": random(k)} for n, go, k in cases)
    )
    for n, go in ((0, True), (-2, True), (4, False)):
        x, z = random(3), random(3)
        found = engine.run({"n": count(n), "go": flag(go), "x": x, "z": z})
        assert_close(found, {"grown": x, "a": x, "b": z, "rows": np.zeros((0, 3), np.float32)})


def test_a_loop_ends_on_a_condition(device):
    model = parse("""(float[2] x) => (float[2] y, float[T] sums) {
        y, sums = Loop("", yes, x) <body = body (int64 i, bool c, float[2] v) => (bool c2, float[2] v2, float sum) {
            v2 = Add(v, one)
            sum = ReduceSum<keepdims=0>(v2)
            c2 = Less(sum, limit) }> }""", yes=True, one=np.float32(1), limit=np.float32(150))  # fmt: skip
    check(model, device, {"x": random(2)}, {"x": random(2) + 100}, {"x": random(2) + 60})


@pytest.mark.parametrize("turns", [3, 40])
def test_nested_loops_slice_by_the_turn(device, turns):
    model = parse("""(float[N] x) => (float y) {
        y = Loop(n, "", zero) <body = outer (int64 i, bool c, float sum) => (bool c, float sum2) {
            end = Unsqueeze(i, axes)
            head = Slice(x, axes, end)
            part = ReduceSum<keepdims=0>(head)
            sum2 = Loop(i, "", sum) <body = inner (int64 j, bool d, float s) => (bool d, float s2) {
                s2 = Add(s, part) }> }> }""", n=count(turns), zero=np.float32(0), axes=[0])  # fmt: skip
    check(model, device, {"x": random(50)}, {"x": random(2)})


def test_a_carried_value_gains_rank(device):
    model = parse("""(int64 n, float[2] x) => (float[] y) {
        y = Loop(n, "", x) <body = body (int64 i, bool c, float[] v) => (bool c, float[] v2) {
            v2 = Unsqueeze(v, axes) }> }""", axes=[0])  # fmt: skip
    engine, x = build(model, device), random(2)
    for n in (2, 0, 3):
        assert_close(engine.run({"n": count(n), "x": x})["y"], x.reshape((1,) * n + (2,)))


def test_a_failure_in_a_loop_leaves_the_context_usable(device):
    model = parse("""(int64 n, float[N] x) => (float[T,K] rows) {
        rows = Loop(n, "") <body = body (int64 i, bool c) => (bool c, float[K] row) {
            end = Unsqueeze(i, axes)
            stop = Max(end, two)
            row = Slice(x, axes, stop) }> }""", axes=[0], two=[2])  # fmt: skip
    context, x = build(model, device).context(), random(9)
    for _ in range(2):
        with pytest.raises(stoker.Error, match="changes its shape on turn 3"):
            context.run({"n": count(5), "x": x})
        assert_close(context.run({"n": count(3), "x": x})["rows"], np.tile(x[:2], (3, 1)))


@pytest.mark.parametrize("length", ["T", "4"])
def test_scan_with_axes_and_directions(device, length):
    model = parse(f"""(float[2] s, float[2,{length}] x, float[{length},2] z) => (float[2] last, float[2,{length}] y) {{
        last, y = Scan<num_scan_inputs=2, scan_input_axes=[-1, 0], scan_input_directions=[0, 1],
                       scan_output_axes=[1], scan_output_directions=[1],
                       body = body (float[2] v, float[2] a, float[2] b) => (float[2] v2, float[2] row) {{
            p = Mul(v, a)
            v2 = Add(p, b)
            row = Neg(v2) }}>(s, x, z) }}""")  # fmt: skip
    check(model, device, {"s": random(2), "x": random(2, 4), "z": random(4, 2)})


def test_scan_of_opset_8_has_a_batch_and_lengths(device):
    model = parse("""(int64[B] n, float[B,2] s, float[B,T,2] x) => (float[B,2] last, float[B,T,2] y) {
        last, y = Scan<num_scan_inputs=1, directions=[1],
                       body = body (float[2] v, float[2] a) => (float[2] v2, float[2] row) {
            v2 = Add(v, a)
            row = Neg(v2) }>(n, s, x) }""", opset=8)  # fmt: skip
    check(model, device, {"n": count([4, 2, 3]), "s": random(3, 2), "x": random(3, 4, 2)})


def test_a_sequence_is_edited_at_run_time_positions(device):
    model = parse("""(seq(float[?,2]) s, float[N,2] x, int64 at) => (seq(float[?,2]) t, float[M,2] e, float[J,2] j, int64 n) {
        longer = SequenceInsert(s, x, at)
        t = SequenceErase(longer)
        item = SequenceAt(s, at)
        e = Relu(item)
        j = ConcatFromSequence<axis=0>(longer)
        n = SequenceLength(t) }""")  # fmt: skip
    feed = {"s": [random(1, 2), random(3, 2), random(0, 2), random(2, 2)], "x": random(4, 2)}
    engine = check(model, device, *(feed | {"at": count(at)} for at in (0, 3, -3)))
    with pytest.raises(stoker.Error, match="position 7 is out of range for a sequence of length 4"):
        engine.run(feed | {"at": count(7)})


@pytest.mark.parametrize(("axis", "new_axis"), [(0, 0), (1, 0), (1, 1), (-1, 1)])
def test_a_loop_fills_a_sequence(device, axis, new_axis):
    model = parse(f"""(int64 n, float[N,3] x) => (float[] y) {{
        empty = SequenceEmpty()
        s = Loop(n, "", empty) <body = body (int64 i, bool c, seq(float[]) v) => (bool c, seq(float[]) v2) {{
            f = Cast<to=1>(i)
            row = Mul(x, f)
            v2 = SequenceInsert(v, row) }}>
        y = ConcatFromSequence<axis={axis}, new_axis={new_axis}>(s) }}""")  # fmt: skip
    check(model, device, {"n": count(1), "x": random(2, 3)}, {"n": count(19), "x": random(4, 3)})


@pytest.mark.parametrize("split", ["(x)", "<keepdims=0>(x)", "(x, two)", "<axis=1>(x, two)", "<axis=1>(x, parts)"])
def test_split_and_map(device, split):
    model = parse(f"""(float[N,5] x) => (seq(float[]) y) {{
        s = SplitToSequence{split}
        y = SequenceMap<body = body (float[] a, float b) => (float[] c) {{ c = Mul(a, b) }}>(s, gain) }}""",
        two=count(2), parts=[1, 4], gain=np.float32(3))  # fmt: skip
    check(model, device, {"x": random(5, 5)}, {"x": random(1, 5)})


@pytest.mark.parametrize("shape", ["[N]", "[]"])
def test_an_optional_input(device, shape):
    model = parse(f"""(optional(float{shape}) o, float[1] x) => (float[] y, optional(float[]) same) {{
        c = OptionalHasElement(o)
        y = If(c) <then_branch = t () => (float[] a) {{ v = OptionalGetElement(o)  a = Add(v, x) }},
                   else_branch = e () => (float[] b) {{ b = Neg(x) }}>
        same = Identity(o) }}""")  # fmt: skip
    engine, o, x = build(model, device), random(3), random(1)
    assert_close(engine.run({"o": o, "x": x}), {"y": o + x, "same": o})
    assert_close(engine.run({"o": None, "x": x}), {"y": -x, "same": None})


FUNCTIONS = """<ir_version: 10, opset_import: ["": 21, "local": 1]>
    test (float[N] x) => (float[N] y) {
        h = local.Twice<slope = 0.5>(x, x)
        y = local.Leak(h) }
    <domain: "local", opset_import: ["": 21]>
    Leak <alpha: float = 0.25> (a, high) => (b) {
        t = LeakyRelu<alpha: float = @alpha>(a)
        b = Clip(t, "", high) }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Twice <slope> (a, c) => (b) {
        top = Constant<value_float = 1.0>()
        t = local.Leak<alpha: float = @slope>(a, top)
        b = Add(t, c) }"""


def test_functions_take_attributes_defaults_and_optional_inputs(device):
    x = random(20) * 2
    h = np.minimum(np.where(x < 0, x / 2, x), 1) + x
    assert_close(build(onnx.parser.parse_model(FUNCTIONS), device).run({"x": x})["y"], np.where(h < 0, h / 4, h))


def test_a_function_that_calls_itself_is_refused():
    model = onnx.parser.parse_model(FUNCTIONS.replace("t = LeakyRelu<alpha: float = @alpha>", "t = local.Leak"))
    with pytest.raises(stoker.Error, match="the function calls itself"):
        build(model, "cpu")


def test_tensors_of_different_widths_are_joined(device):
    model = parse("(seq(float[2,?]) s) => (float[2,N] y) { y = ConcatFromSequence<axis=1>(s) }")
    engine = check(model, device, {"s": [random(2, 3), random(2, 0), random(2, 1)]})
    with pytest.raises(stoker.Error, match="the sequence is empty"):
        engine.run({"s": []})
