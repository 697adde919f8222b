"""Loggers, and the convention that a failure is logged rather than raised."""

import enum
import functools
import logging
import sys
import time
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from .._errors import Error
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


_SEVERITIES = {logging.ERROR: Severity.ERROR, logging.WARNING: Severity.WARNING, logging.INFO: Severity.INFO}
_last_error: Error | None = None


def last_error() -> Error | None:
    """Why the latest call that gave None or False did so."""
    return _last_error


class Reporter(Scoped):
    """An object that reports to a logger."""

    def __init__(self, logger: ILogger | None) -> None:
        self.logger = logger or Logger()

    def _warn(self, message: str) -> None:
        self.logger.log(Severity.WARNING, message)

    def _report(self, error: Error) -> None:
        global _last_error
        _last_error = error.with_traceback(None)
        self.logger.log(Severity.ERROR, str(error))

    def _library_log(self) -> Callable[[int, str], None]:
        logger = self.logger
        return lambda level, message: logger.log(_SEVERITIES.get(level, Severity.VERBOSE), message)


Arguments = ParamSpec("Arguments")
Owner = TypeVar("Owner", bound=Reporter)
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
