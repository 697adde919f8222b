"""Compares Stoker with ONNX Runtime on random graphs, and shrinks those that fail.

python tests/python/random_graphs.py --count 2000 --device cuda --precision fp16
"""

import argparse
import re
import sys
from pathlib import Path

import numpy as np
import onnx

import stoker
from graph_generator import assemble, feeds, generate
from support import build, reference

PASSES = "simplify recognise attention slices absorb reciprocals canonical hoist siblings schedule fuse layout".split()  # noqa: SIM905
# Of the largest expected magnitude, or of 1.
TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 2e-2, "bf16": 1.5e-1}
SHAPE_A, SHAPE_B = {"N": 3, "L": 5}, {"N": 1, "L": 8}
GUARD, GUARD_SIZE = np.float32(-12345), 64


def compare(found, expected, tolerance):
    for name, wanted in expected.items():
        assert found[name].shape == wanted.shape, f"{name} has shape {found[name].shape}, not {wanted.shape}"
        error = np.abs(found[name] - wanted).max(initial=0) / np.abs(wanted).max(initial=1)
        assert error <= tolerance, f"{name} is off by {error:.2g}"


def guarded(array):
    """A copy of the array in the middle of a larger one, and that one."""
    whole = np.full(array.size + 2 * GUARD_SIZE, GUARD)
    middle = whole[GUARD_SIZE:-GUARD_SIZE].reshape(array.shape)
    middle[...] = array
    return middle, whole


def run_between_guards(engine, inputs, like):
    given = {name: guarded(array) for name, array in inputs.items()}
    taken = {name: guarded(np.full_like(array, np.nan)) for name, array in like.items()}
    outputs = {name: middle for name, (middle, _) in taken.items()}
    engine.context().run({name: middle for name, (middle, _) in given.items()}, outputs=outputs)
    for name, (_, whole) in (given | taken).items():
        assert (whole[:GUARD_SIZE] == GUARD).all(), f"memory before {name} was overwritten"
        assert (whole[-GUARD_SIZE:] == GUARD).all(), f"memory after {name} was overwritten"
    for name, (middle, _) in given.items():
        assert np.array_equal(middle, inputs[name]), f"input {name} was overwritten"
    return outputs


def check_model(model, device, precision, **options):
    """Raises AssertionError or stoker.Error where anything is wrong."""
    tolerance = TOLERANCES[precision]
    engine = build(model, device, precision=precision, **options)
    a, b = feeds(model, SHAPE_A, 0), feeds(model, SHAPE_B, 1)
    first = engine.run(a)
    compare(first, reference(model, a), tolerance)
    compare(engine.run(b), reference(model, b), tolerance)
    for again in engine.run(a), run_between_guards(engine, a, first):
        for name in first:
            assert np.array_equal(again[name], first[name]), f"{name} differs between runs on the same inputs"
    for name, rows in engine.run({name: np.repeat(x[:1], len(x), axis=0) for name, x in a.items()}).items():
        assert (rows == rows[:1]).all(), f"equal rows of the batch give different rows of {name}"


def fault_in(model, device, precision, **options):
    try:
        check_model(model, device, precision, **options)
    except (AssertionError, stoker.Error) as fault:
        return str(fault)
    return None


def shrink(model, shapes, fails):
    """Ends the model earlier and starts it later, for as long as it still `fails`."""
    while True:
        graph = model.graph
        inputs = {x.name: [d.dim_param or d.dim_value for d in x.type.tensor_type.shape.dim] for x in graph.input}
        outputs = [x.name for x in graph.output]
        inner = [node.output[0] for node in graph.node if node.output[0] in shapes]
        cuts = [(inputs, [name]) for name in inner if [name] != outputs]
        cuts += [(inputs, [other for other in outputs if other != name]) for name in outputs if len(outputs) > 2]
        cuts += [(inputs | {name: shapes[name]}, outputs) for name in reversed(inner) if name not in outputs]
        smaller = next(filter(fails, (assemble(graph.node, graph.initializer, *cut) for cut in cuts)), None)
        if not smaller:
            return model
        model = smaller


def outline(model):
    """The graph as text, without its weights."""
    return re.sub(r"\{[^{}=]{80,}\}", "{...}", onnx.printer.to_text(model.graph))


def investigate(seed, device, precision, **options):
    """None if all is well; else a report and the smallest model found to fail."""
    model, shapes = generate(seed)
    if not fault_in(model, device, precision, **options):
        return None
    model = shrink(model, shapes, lambda smaller: fault_in(smaller, device, precision, **options))
    cures = [name for name in PASSES if not fault_in(model, device, precision, **options | {"disabled_passes": name})]
    lines = [
        f"seed {seed}: {fault_in(model, device, precision, **options)}",
        f"right without: {', '.join(cures) or '-'}",
    ]
    return "\n".join([*lines, outline(model)]), model


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="fp32", choices=TOLERANCES)
    parser.add_argument("--effort", type=int, default=0)
    parser.add_argument("--most-failures", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a folder for the models that fail")
    parser.add_argument("--verbose", action="store_true", help="print each seed first, to find one that crashes")
    arguments = parser.parse_args()

    failures = done = 0
    while done < arguments.count and failures < arguments.most_failures:
        seed, done = arguments.first + done, done + 1
        if arguments.verbose:
            print(seed, flush=True)
        if found := investigate(seed, arguments.device, arguments.precision, effort=arguments.effort):
            failures += 1
            print(found[0], flush=True)
            if arguments.keep:
                arguments.keep.mkdir(parents=True, exist_ok=True)
                onnx.save(found[1], arguments.keep / f"{seed}.onnx")
    print(f"{done} graphs on {arguments.device} in {arguments.precision}: {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
