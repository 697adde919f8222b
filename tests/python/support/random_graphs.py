"""Compares Stoker with its reference evaluator and with ONNX Runtime on random graphs, and shrinks those that fail.

python tests/python/support/random_graphs.py --count 2000 --device cuda --precision fp32,fp16 --family hopper,portable
"""

import argparse
import functools
import itertools
import os
import re
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

import stoker
from graph_generator import assemble, feeds, generate
from memory import Buffer
from support import build, find_nvrtc_wheel, reference_for, simulator_environment
from workers import Lost, run_tasks

PASSES = [
    *("quantized", "simplify", "recognise", "attention", "slices", "absorb", "reciprocals"),
    *("canonical", "phases", "upsampling", "permutations", "hoist", "shortcuts", "siblings"),
    *("schedule", "fuse", "layout"),
]
# Of the largest expected magnitude, or of 1.
TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 2e-2, "bf16": 1.5e-1}
# The third gets the schedule for large batches.
SHAPE_A, SHAPE_B, SHAPE_C = {"N": 3, "L": 5}, {"N": 1, "L": 8}, {"N": 11, "L": 3}
GUARD, GUARD_SIZE = np.float32(-12345), 64


def compare(found, expected, tolerance):
    for name, wanted in expected.items():
        assert found[name].shape == wanted.shape, f"{name} has shape {found[name].shape}, not {wanted.shape}"
        error = np.abs(found[name] - wanted).max(initial=0) / np.abs(wanted).max(initial=1)
        assert error <= tolerance, f"{name} is off by {error:.2g}"


def run_between_guards(engine, inputs, like):
    """Runs on buffers in the device's own memory, each in the middle of a larger one."""
    arrays = inputs | {name: np.full_like(array, np.nan) for name, array in like.items()}
    whole = {
        name: Buffer(np.pad(array.ravel(), GUARD_SIZE, constant_values=GUARD), engine.device)
        for name, array in arrays.items()
    }
    middle = slice(GUARD_SIZE, -GUARD_SIZE)
    given, taken = ({name: whole[name].array(middle, arrays[name].shape) for name in side} for side in (inputs, like))
    engine.context().run(given, outputs=taken)
    for name, array in arrays.items():
        after = whole[name].read()
        assert (after[:GUARD_SIZE] == GUARD).all(), f"memory before {name} was overwritten"
        assert (after[-GUARD_SIZE:] == GUARD).all(), f"memory after {name} was overwritten"
        arrays[name] = after[middle].reshape(array.shape)
        assert name in like or np.array_equal(arrays[name], array), f"input {name} was overwritten"
    return arrays


def compare_with_evaluator(engine, inputs, expected, tolerance):
    """The engine is near ONNX Runtime, so this also holds the evaluator to within twice the tolerance of that."""
    for output in engine.verify(inputs, tolerance=1e30)["outputs"]:
        assert output["ok"], f"beside the reference evaluator, {output['name']} has {output['problem']}"
        error = output["largest_difference"] / np.abs(expected[output["name"]]).max(initial=1)
        assert error <= tolerance, f"{output['name']} is off from the reference evaluator by {error:.2g}"


def check_model(model, device, precision, **options):
    """Returns the engine. Raises AssertionError or stoker.Error where anything is wrong."""
    tolerance, reference = TOLERANCES[precision], reference_for(model)
    messages = []
    engine = build(model, device, precision=precision, log=lambda _, message: messages.append(message), **options)
    # Tuning checks kernels that never win, and only warns of one that is wrong or does not compile.
    dropped = [message for message in messages if "wrong result" in message or "left out" in message]
    assert not dropped, dropped[0]
    a, b = feeds(model, SHAPE_A, 0), feeds(model, SHAPE_B, 1)
    first, expected = engine.run(a), reference(b)
    compare(first, reference(a), tolerance)
    compare(engine.run(b), expected, tolerance)
    for again in engine.run(a), run_between_guards(engine, a, first):
        for name in first:
            assert np.array_equal(again[name], first[name]), f"{name} differs between runs on the same inputs"
    alike = {name: np.repeat(x[:1], len(x), axis=0) for name, x in feeds(model, SHAPE_C, 2).items()}
    compare(found := engine.run(alike), reference(alike), tolerance)
    for name, rows in found.items():
        assert (rows == rows[:1]).all(), f"equal rows of the batch give different rows of {name}"
    compare_with_evaluator(engine, b, expected, tolerance)
    return engine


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


def investigate(seed, device, precision, seconds=60, **options):
    """For a seed that fails: a report, and the smallest model found to fail in about so many seconds."""
    closing = time.monotonic() + seconds

    def fault(model, **more):
        return fault_in(model, device, precision, **options | more) if time.monotonic() < closing else None

    model = shrink(*generate(seed), fault)
    closing += seconds
    cures = [name for name in PASSES if not fault(model, disabled_passes=name) and time.monotonic() < closing]
    return f"right without: {', '.join(cures) or '-'}\n{outline(model)}", model


def try_seed(seed, device, precision, shrink_seconds=60, keep=None, **options):
    """A report if the seed fails, or else None; and the kinds of kernel that ran it."""
    model, _ = generate(seed)
    try:
        plan = check_model(model, device, precision, **options).inspect()["plans"][0]
        return None, Counter(re.match("[a-z0-9]+", k["name"])[0] for s in plan["schedules"] for k in s["kernels"])
    except (AssertionError, stoker.Error) as fault:
        report = str(fault)
    if shrink_seconds:
        findings, model = investigate(seed, device, precision, shrink_seconds, **options)
        report += f"\n{findings}"
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
        onnx.save(model, keep / f"{seed}.onnx")
    return report, Counter()


def run_task(arguments, task):
    seed, (precision, family) = task
    os.environ["STOKER_CUDA_FAMILY"] = family
    return try_seed(seed, arguments.device, precision, arguments.shrink, arguments.keep, effort=arguments.effort)


def parse_arguments():
    def some_of(*choices):
        def words(text):
            if set(text.split(",")) - set(choices):
                raise argparse.ArgumentTypeError(f"choose from {', '.join(choices)}")
            return text.split(",")

        return words

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=1000, help="seeds, dealt out among the precisions and families")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--simulate", metavar="sm_NN", help="make the device a simulated GPU")
    parser.add_argument("--precision", type=some_of(*TOLERANCES), default=["fp32"], help="one, or several with commas")
    parser.add_argument(
        "--family", type=some_of("hopper", "tma", "portable"), default=[""], help="of kernels, on sm_90"
    )
    parser.add_argument("--effort", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--deadline", type=float, metavar="SECONDS", help="start no graph later than this")
    parser.add_argument("--shrink", type=float, default=60, metavar="SECONDS", help="for each failure; 0 for none")
    parser.add_argument("--most-failures", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a folder for the models that fail")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    os.environ["STOKER_CACHE_MB"] = "0"  # these kernels are of no use later
    find_nvrtc_wheel()
    if arguments.simulate:
        os.environ.update(simulator_environment(arguments.simulate))
        arguments.device = "cuda"
    setups = list(itertools.product(arguments.precision, arguments.family))
    tasks = [(seed, setups[seed % len(setups)]) for seed in range(arguments.first, arguments.first + arguments.count)]

    done, failed, kernels, start = Counter(), Counter(), {setup: Counter() for setup in setups}, time.monotonic()
    # A fault on a GPU can leave its context unusable, so the process of a failure is replaced.
    for (seed, setup), result in run_tasks(
        functools.partial(run_task, arguments), tasks, arguments.jobs, arguments.deadline, spoils=lambda got: got[0]
    ):
        report, kinds = (result.why, ()) if isinstance(result, Lost) else result
        done[setup] += 1
        kernels[setup].update(kinds)
        if report:
            failed[setup] += 1
            print("seed", seed, *filter(None, setup), "failed:", report, flush=True)
        if failed.total() >= arguments.most_failures:
            break
    for setup in setups:
        kinds = ", ".join(f"{count} {kind}" for kind, count in kernels[setup].most_common())
        print(*filter(None, setup), f"- {done[setup]} graphs, {failed[setup]} failed; kernels: {kinds}")
    print(f"{done.total()} graphs on {arguments.device} in {time.monotonic() - start:.0f} s: {failed.total()} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
