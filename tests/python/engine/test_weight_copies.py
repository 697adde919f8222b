"""One folded weight serves readers of every kind, each through a recipe of its own."""

import pytest

from support import check, parse, random

# Large enough to be left to a recipe. `folded` is computed when the plan is loaded, and `flat` shares its bytes.
WIDTH = 160
PRELUDE = "folded = Mul(w, w)  flat = Flatten<axis=0>(folded)  h = MatMul(x, folded)"
LATER_READERS = {
    "packed alike": "t = Tanh(h)  y = MatMul(t, folded)",
    "packed otherwise": "t = Tanh(h)  y = Gemm<transB=1>(t, folded)",
    "read in place": "i = ArgMax<axis=1, keepdims=0>(x)  rows = Gather(folded, i)  y = Add(h, rows)",
    "read in another shape": "s = ReduceMax(h)  y = Mul(flat, s)",
    "read by the host": """s = ReduceMax(x)  zero = Sub(s, s)  c = Greater(s, zero)
        y = If(c) <then_branch = a () => (float[?,?] p) { p = Identity(folded) },
                   else_branch = b () => (float[?,?] q) { q = MatMul(h, folded) }>""",
}


@pytest.mark.parametrize("reader", LATER_READERS)
def test_folded_weights_serve_every_reader(device, reader):
    header = f"(float[N,{WIDTH}] x) => (float[?,?] h, float[?,?] y)"
    model = parse(f"{header} {{ {PRELUDE} {LATER_READERS[reader]} }}", w=random(WIDTH, WIDTH) / 8)
    x = random(3, WIDTH)
    check(model, device, {"x": x}, {"x": -abs(x)}, shapes={"x": ((1, WIDTH), (8, WIDTH), (256, WIDTH))})
