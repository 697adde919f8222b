"""Tests against real Triton and Ray servers. `make test-serving` runs them where there is no network but loopback."""

import pytest

from servers import require_isolation


@pytest.fixture(scope="session", autouse=True)
def isolation():
    require_isolation()
