"""Loggers, and the convention that a failure is logged rather than raised."""

import enum
import functools
import sys
import time
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from .._errors import Error, ErrorCode
from . import _core
from ._enums import ErrorCodeTRT
from ._types import Scoped


class Severity(enum.IntEnum):
    INTERNAL_ERROR = 0
    ERROR = 1
    WARNING = 2
    INFO = 3
    VERBOSE = 4


class ILogger(Scoped):
    """The base of a program's own logger, which overrides `log`."""

    Severity = Severity
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = Severity
    min_severity = WARNING

    def __init__(self, min_severity: Any = WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: Any, msg: str) -> None:
        # A windowed program has no sys.stderr, and a notebook replaces it.
        if severity <= self.min_severity and sys.stderr:
            print(f"[{time.strftime('%m/%d/%Y-%H:%M:%S')}] [TRT] [{'FEWIV'[severity]}] {msg}", file=sys.stderr)


class Logger(ILogger):
    """Writes to sys.stderr."""


_RECORDED_CODES = {
    ErrorCode.OUT_OF_MEMORY: ErrorCodeTRT.FAILED_ALLOCATION,
    ErrorCode.DEVICE_ERROR: ErrorCodeTRT.FAILED_EXECUTION,
    ErrorCode.OVERFLOW: ErrorCodeTRT.FAILED_COMPUTATION,
    ErrorCode.INTERNAL_ERROR: ErrorCodeTRT.INTERNAL_ERROR,
    ErrorCode.UNSUPPORTED: ErrorCodeTRT.UNSUPPORTED_STATE,
}
_last_error: Error | None = None


def last_error() -> Error | None:
    """Why the latest call that gave None or False did so."""
    return _last_error


class Reporter(Scoped):
    """An object that reports to a logger, and to an error recorder if it has one."""

    error_recorder: Any = None

    def __init__(self, logger: ILogger | None) -> None:
        self.logger = logger or Logger()

    def _warn(self, message: str) -> None:
        self.logger.log(Severity.WARNING, message)

    def _report(self, error: Error) -> None:
        global _last_error
        _last_error = error.with_traceback(None)
        self.logger.log(Severity.ERROR, str(error))
        if self.error_recorder is not None:
            self.error_recorder.report_error(_RECORDED_CODES.get(error.code, ErrorCodeTRT.INVALID_ARGUMENT), str(error))

    def _pass_on(self, made: "Made") -> "Made":
        made.error_recorder = self.error_recorder
        return made

    def _library_log(self) -> Any:
        logger = self.logger
        return _core.Logger(
            _core.callback(
                _core.Logger, "log", lambda _, level, text: logger.log(Severity(level + 1), _core.decode(text))
            )
        )


Arguments = ParamSpec("Arguments")
Owner = TypeVar("Owner", bound=Reporter)
Made = TypeVar("Made", bound=Reporter)
Result = TypeVar("Result")
Method = Callable[Concatenate[Owner, Arguments], Result]


def on_error(failure: Any) -> Callable[[Method[Owner, Arguments, Result]], Method[Owner, Arguments, Result]]:
    """Makes a method log an Error and return `failure`."""

    def decorate(method: Method[Owner, Arguments, Result]) -> Method[Owner, Arguments, Result]:
        @functools.wraps(method)
        def guarded(self: Owner, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Any:
            try:
                return method(self, *arguments, **keywords)
            except Error as error:
                self._report(error)
                return failure

        return guarded

    return decorate
