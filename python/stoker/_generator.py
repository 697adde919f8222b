"""Generating tokens with a language model."""

import operator
import secrets
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from . import _native
from ._engine import Engine
from ._errors import Error


def _whole(number: Any, name: str, least: int) -> int:
    if not hasattr(number, "__index__") or not least <= operator.index(number) < 2**63:
        raise Error(f"{name} is {number!r}", f"Give a whole number from {least} up.")
    return operator.index(number)


def _listed(tokens: Any) -> Any:
    return tokens.tolist() if hasattr(tokens, "tolist") else tokens


def _token_bytes(tokens: Any, subject: str) -> bytes:
    try:
        return np.array([operator.index(token) for token in _listed(tokens)], np.int64).tobytes()
    except (TypeError, OverflowError):
        raise Error(
            f"{subject} is not a list of token ids", "Give integers, such as `tokenizer.encode(text).ids`."
        ) from None


class Generator:
    """Runs a decoder token by token, with its cache kept on the engine's device.

    `max_length` is the most tokens that a prompt and its answer may have together. A generator has one generation in
    progress at a time; several generators may share an engine.
    """

    def __init__(self, engine: Engine, max_length: int = 4096) -> None:
        if not isinstance(engine, Engine):
            raise Error(f"a generator needs an engine, not a {type(engine).__name__}", "Pass `stoker.build(path)`.")
        self.engine = engine
        self.max_length = _whole(max_length, "max_length", 2)
        self._native = _native.Generator(engine._native, self.max_length)
        self._lock = threading.Lock()
        self._generations = 0

    def generate(
        self,
        prompt: Iterable[Any],
        max_tokens: int | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: int | Iterable[int] | None = None,
    ) -> Iterator[Any]:
        """Yields the tokens that follow a prompt, as ints.

        Given a list of prompts, it yields a list for each step, with None for each answer that has ended. An answer
        ends after `max_tokens`, at `max_length`, or just before any of the `stop` tokens.

        It takes the likeliest token unless `temperature` is above 0, which it is, at 1, if only `top_k` or `top_p` is
        given. Without a `seed`, each call draws differently. Whatever the prompt repeats of the last one and its answer
        is not computed again.
        """
        rows = _listed(prompt)
        rows = list(rows) if isinstance(rows, Iterable) and not isinstance(rows, str | bytes) else [None]
        is_batch = bool(rows) and isinstance(_listed(rows[0]), Iterable)
        prompts = tuple(_token_bytes(row, "a prompt") for row in (rows if is_batch else [rows]))
        if temperature is None:
            temperature = 0 if top_k is None and top_p is None else 1
        stop = _listed(() if stop is None else stop)
        with self._lock:
            self._native.start(
                prompts,
                -1 if max_tokens is None else _whole(max_tokens, "max_tokens", 0),
                temperature,
                0 if top_k is None else _whole(top_k, "top_k", 0),
                1 if top_p is None else top_p,
                secrets.randbits(64) if seed is None else _whole(seed, "seed", 0),
                _token_bytes(stop if isinstance(stop, Iterable) else [stop], "`stop`"),
            )
            self._generations += 1
            return self._tokens(self._generations, is_batch)

    def _tokens(self, generation: int, is_batch: bool) -> Iterator[Any]:
        while True:
            with self._lock:
                if generation != self._generations:
                    raise Error(
                        "the generator has since been given another prompt",
                        "Finish one answer before the next begins, or make a Generator for each.",
                    )
                tokens = self._native.next()
            if not tokens:
                return
            yield [None if token < 0 else token for token in tokens] if is_batch else tokens[0]
