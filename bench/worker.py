"""Runs a function in a child process, so that a crash or a hang there costs one measurement and no more."""

import multiprocessing
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any


class WorkerError(Exception):
    pass


def serve(function: Callable[..., Any], pipe: Connection) -> None:
    while True:
        try:
            pipe.send(function(*pipe.recv()))
        except Exception as error:
            pipe.send(WorkerError(f"{type(error).__name__}: {error}"))
            return


class Worker:
    """The child is forked on the first call and keeps its state, until a call fails: a CUDA fault spoils a process."""

    def __init__(self, function: Callable[..., Any], timeout: float) -> None:
        self.function = function
        self.timeout = timeout
        self.process: multiprocessing.process.BaseProcess | None = None

    def __call__(self, *arguments: object) -> Any:
        if self.process is None:
            self.pipe, far_end = multiprocessing.Pipe()
            self.process = multiprocessing.get_context("fork").Process(target=serve, args=(self.function, far_end))
            self.process.start()
            far_end.close()
        self.pipe.send(arguments)
        try:
            answered = self.pipe.poll(self.timeout)
            answer = self.pipe.recv() if answered else WorkerError(f"no answer in {self.timeout:g} s")
        except EOFError:
            self.process.join()
            status = self.process.exitcode or 0
            answer = WorkerError(signal.strsignal(-status) if status < 0 else f"exit status {status}")
        if isinstance(answer, WorkerError):
            self.close()
            raise answer
        return answer

    def close(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None
