"""Times stoker.Generator on a GPU with decoder.py's model of Llama 3.2 1B's sizes, and prints rows of CSV."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import decoder
import stoker
from engine_costs import TINY, GpuWatcher

CONTEXTS, ANSWER, PROMPT, REPEATS = (128, 4096), 64, 512, 5
LENGTH = max(CONTEXTS) + ANSWER
RANDOM = np.random.default_rng(0)


def token_ms(generator: stoker.Generator, batch: int, context: int) -> float:
    """Over an answer whose middle is at that length."""
    prompts = RANDOM.integers(0, 1000, (batch, context - ANSWER // 2))
    samples = []
    for _ in range(REPEATS):
        tokens = generator.generate(prompts, ANSWER + 1)
        next(tokens)
        start = time.perf_counter()
        count = sum(1 for _ in tokens)
        samples.append((time.perf_counter() - start) / count)
    return 1e3 * statistics.median(samples)


def prompt_ms(generator: stoker.Generator, length: int) -> float:
    """To the first token, of a prompt that has nothing in the cache."""
    samples = []
    for repeat in range(2 * REPEATS):
        prompt = [1000 + repeat, *RANDOM.integers(0, 1000, length - 1).tolist()]
        start = time.perf_counter()
        next(generator.generate(prompt, 1))
        samples.append(time.perf_counter() - start)
    return 1e3 * statistics.median(samples)


def gpu_bytes() -> int:
    watcher = GpuWatcher()
    watcher.finish()
    return watcher.first


def needed_bytes(model: Path) -> int:
    """The weights, and one sequence's keys and values in FP16."""
    sizes = decoder.LARGE
    cache = 2 * 2 * sizes.layers * sizes.kv_heads * sizes.head * LENGTH
    return model.with_suffix(".onnx.data").stat().st_size + cache


def measure(model: Path, int4: bool, options: argparse.Namespace) -> None:
    def row(work: str, figure: str) -> None:
        print(f"{'4 bits' if int4 else 'FP16'},{work},{figure}", flush=True)

    idle_bytes, start = gpu_bytes(), time.perf_counter()
    engine = stoker.build(model, "cuda", effort=options.effort)
    built = time.perf_counter()
    generator = stoker.Generator(engine, LENGTH)
    next(generator.generate([1], 1))
    row("building the engine and its generator (s)", f"{built - start:.1f} + {time.perf_counter() - built:.1f}")
    for context in CONTEXTS:
        row(f"a token at a context of {context} (ms)", f"{token_ms(generator, 1, context):.3f}")
    row(f"a prompt of {PROMPT} tokens (ms)", f"{prompt_ms(generator, PROMPT):.2f}")
    row("GPU memory ÷ weights and cache", f"{(gpu_bytes() - idle_bytes) / needed_bytes(model):.2f}")
    row("a token for each of 16 sequences (ms)", f"{token_ms(generator, 16, CONTEXTS[0]):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--effort", type=int, help="of the builds")
    parser.add_argument("--models", type=Path, help="a folder in which to keep the models between runs")
    options = parser.parse_args()
    started = stoker.build(TINY, "cuda", effort=0)
    started.run({port.name: np.ones([1, *(port.shape or ())[1:]], port.dtype) for port in started.inputs})
    print("Weights,Work,Stoker")
    with tempfile.TemporaryDirectory() as scratch:
        for int4 in (False, True):
            model = Path(options.models or scratch, "int4.onnx" if int4 else "fp16.onnx")
            if not model.exists():
                decoder.write(model, int4=int4)
            measure(model, int4, options)


if __name__ == "__main__":
    main()
