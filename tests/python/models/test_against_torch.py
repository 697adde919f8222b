"""PyTorch's operators, and whole architectures, through both exporters and against PyTorch itself.

`make test-architectures` runs these. A case is skipped where the export is at fault.
"""

from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.models


def pytest_generate_tests(metafunc):
    """PyTorch takes seconds to import, which a run without these tests is spared."""
    names = []
    if metafunc.config.option.markexpr != "not models" and find_spec("torch"):
        import architectures
        import torch_operators

        names = architectures.MAKERS if metafunc.function is test_architecture else torch_operators.CASES
    metafunc.parametrize("name", list(names))
    metafunc.parametrize("exporter", ["torchscript", "dynamo"])


def check(made, exporter, device):
    from against_torch import BadExport, check_module

    try:
        check_module(*made, exporter, device)
    except BadExport as fault:
        pytest.skip(str(fault).splitlines()[0])


def test_operator(name, exporter, device):
    import torch_operators

    check(torch_operators.make(name), exporter, device)


def test_architecture(name, exporter, device):
    import architectures

    check(architectures.make(name), exporter, device)
