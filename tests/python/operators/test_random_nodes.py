import pytest

from random_nodes import try_seed


@pytest.mark.parametrize("block", range(2))
def test_random_nodes_agree_with_onnx_runtime(device, block):
    count = 500 if device == "cpu" else 20  # a GPU compiles each one's kernels
    reports = [try_seed(seed, device) for seed in range(block * count, (block + 1) * count)]
    assert not any(reports), "\n".join(filter(None, reports))
    assert reports.count("") > count / 2
