"""What the tests and the load benchmark need to start either server on loopback."""

import socket
import sys
import time

LOOPBACK = "127.0.0.1"


def require_isolation():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("These servers must have no network but loopback: start this through tests/python/serving/isolated.")


def free_port():
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


def accepts_connections(port):
    """Triton logs that it has started a moment before it listens, so only the port can tell."""
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result
