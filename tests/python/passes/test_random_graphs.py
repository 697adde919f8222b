import os
import time

import pytest

from graph_generator import generate
from random_graphs import PASSES, shrink, try_seed
from workers import Lost, run_tasks


def assert_right(seeds, device, precision="fp32", **options):
    for seed in seeds:
        report, _ = try_seed(seed, device, precision, **options)
        assert not report, f"seed {seed}: {report}"


@pytest.fixture
def count(device):
    """A GPU compiles each graph's kernels, which takes far longer."""
    return 100 if device == "cpu" else 5


@pytest.mark.parametrize("block", range(4))
def test_random_graphs_match_the_reference(device, count, block):
    assert_right(range(block * count, (block + 1) * count), device)


def test_random_graphs_in_half_precision(device, count):
    if device == "cpu":
        pytest.skip("the CPU computes in FP32 whatever is allowed")
    assert_right(range(1000, 1000 + 2 * count), device, "fp16")


@pytest.mark.parametrize("disabled", [*PASSES, ",".join(PASSES)])
def test_no_pass_is_needed_for_a_right_result(device, count, disabled):
    assert_right(range(2000, 2000 + count // 5), device, disabled_passes=disabled)


def test_shrinking_keeps_only_what_fails():
    def has_conv(model):
        return any(node.op_type == "Conv" for node in model.graph.node)

    model, shapes = next(
        pair for pair in map(generate, range(100)) if has_conv(pair[0]) and len(pair[0].graph.node) > 25
    )
    smallest = shrink(model, shapes, has_conv)
    assert has_conv(smallest)
    assert len(smallest.graph.node) <= 10


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_seed_that_crashes_or_hangs_counts_as_lost():
    def attempt(task):
        return os._exit(3) if task == "crash" else time.sleep(600) if task == "hang" else task

    assert dict(run_tasks(attempt, ["crash", "a", "b"], jobs=2)) == {
        "crash": Lost("the process ended with status 3"),
        "a": "a",
        "b": "b",
    }
    results = dict(run_tasks(attempt, ["hang", "late"], jobs=1, seconds=0.2, grace=0))
    assert all(isinstance(result, Lost) for result in results.values())
    assert "late" not in results
