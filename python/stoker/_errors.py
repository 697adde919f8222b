"""How the library's failures and messages reach Python."""

import enum
import logging
import os
import sys
import warnings
from types import FrameType


class ErrorCode(enum.IntEnum):
    """The kinds of failure, numbered as in stoker.h."""

    INVALID_ARGUMENT = 1
    IO_ERROR = 2
    INVALID_MODEL = 3
    UNSUPPORTED = 4
    INVALID_ENGINE = 5
    DEVICE_ERROR = 6
    OUT_OF_MEMORY = 7
    CANNOT_COMPILE = 8
    CANCELLED = 9
    INTERNAL_ERROR = 10
    OVERFLOW = 11


class Error(Exception):
    """A failure. `message` says what went wrong and where, `hint` what to do about it."""

    def __init__(self, message: str, hint: str = "", code: int = ErrorCode.INVALID_ARGUMENT) -> None:
        super().__init__(message, hint, code)
        self.message = message
        self.hint = hint
        self.code = ErrorCode(code)

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


LEVELS = (logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)
_logger = logging.getLogger("stoker")
_logger.addHandler(logging.NullHandler())


def log(level: int, message: str) -> None:
    """Sends a message to the "stoker" logger. A warning is also a RuntimeWarning, on the caller's line."""
    _logger.log(level, "%s", message)
    if level == logging.WARNING:
        depth = 1
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
            depth, frame = depth + 1, frame.f_back
        warnings.warn(message, RuntimeWarning, stacklevel=depth)
