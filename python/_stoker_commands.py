"""The wheel's entry points. They live outside the package so that a command starts without importing NumPy."""

import os
import signal
import sys
from typing import NoReturn


def _become(command: str) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on
    os.execv(os.path.join(os.path.dirname(__file__), "stoker", "bin", command), [command, *sys.argv[1:]])


def stoker() -> NoReturn:
    _become("stoker")


def trtexec() -> NoReturn:
    _become("stoker-trtexec")
