import os

import pytest


@pytest.fixture(scope="session")
def weights(device):
    return os.environ.get("STOKER_TEST_WEIGHTS") or ("real" if device == "cpu" else "seeded")
