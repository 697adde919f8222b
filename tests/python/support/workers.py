"""Runs tasks in several processes, any of which may crash or hang without losing the others' results."""

import multiprocessing
import time
from multiprocessing.connection import wait
from typing import NamedTuple

FORK = multiprocessing.get_context("fork")  # the parent has not started CUDA


class Lost(NamedTuple):
    """Stands for the result of a task whose process died, or was still busy at the deadline."""

    why: str


class Worker:
    def __init__(self, function):
        self.pipe, theirs = FORK.Pipe()
        self.process = FORK.Process(target=self.serve, args=(function, theirs), daemon=True)
        self.process.start()
        theirs.close()

    @staticmethod
    def serve(function, pipe):
        while True:
            pipe.send(function(pipe.recv()))

    def result(self):
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionResetError):
            self.process.join()
            return Lost(f"the process ended with status {self.process.exitcode}")

    def stop(self):
        self.process.kill()
        self.process.join()


def run_tasks(function, tasks, jobs, seconds=None, grace=10, spoils=lambda result: False):
    """Yields (task, result) as each ends. No task starts after `seconds`, and those that have get `grace` more.

    A process is replaced after a result that `spoils` it.
    """
    closing = time.monotonic() + (seconds or 1e6)
    waiting, idle, busy = list(tasks)[::-1], [], {}
    try:
        while True:
            while waiting and len(busy) < jobs and time.monotonic() < closing:
                worker = idle.pop() if idle else Worker(function)
                busy[worker.pipe] = worker, waiting[-1]
                worker.pipe.send(waiting.pop())
            if not busy or not (ready := wait(list(busy), closing + grace - time.monotonic())):
                break
            for worker, task in map(busy.pop, ready):
                result = worker.result()
                if isinstance(result, Lost) or spoils(result):
                    worker.stop()
                else:
                    idle.append(worker)
                yield task, result
        for _, task in busy.values():
            yield task, Lost(f"still running {grace} s after the deadline")
    finally:
        for worker in idle + [worker for worker, _ in busy.values()]:
            worker.stop()
