"""Times stoker.Generator on a GPU with decoder.py's model of Llama 3.2 1B's sizes, and prints rows of CSV."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import decoder
import stoker

CONTEXTS, ANSWER, PROMPT, REPEATS = (128, 4096), 64, 512, 5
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


def prepare(path: Path) -> tuple[stoker.Generator, float, float]:
    """Also gives the seconds that the engine and the generator took."""
    start = time.perf_counter()
    engine = stoker.build(path, "cuda")
    built = time.perf_counter()
    generator = stoker.Generator(engine, max(CONTEXTS) + ANSWER)
    next(generator.generate([1], 1))
    return generator, built - start, time.perf_counter() - built


def measure(generator: stoker.Generator, int4: bool, with_peer: bool) -> None:
    weights = "4 bits" if int4 else "FP16"
    for context in CONTEXTS:
        ours, theirs = token_ms(generator, 1, context), ""
        if with_peer:
            import decoder_peer  # noqa: PLC0415

            theirs = f"{decoder_peer.step_ms(context, int4):.3f}"
        print(f"{weights},a token at a context of {context},{ours:.3f},{theirs}", flush=True)
    print(f"{weights},a prompt of {PROMPT} tokens,{prompt_ms(generator, PROMPT):.2f},")
    print(f"{weights},a token for each of 16 sequences,{token_ms(generator, 16, CONTEXTS[0]):.3f},", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", action="store_true", help="also time PyTorch, which takes minutes to compile")
    options = parser.parse_args()
    print("Weights,Work,Stoker (ms),PyTorch (ms)")
    for int4 in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            decoder.write(Path(folder, "model.onnx"), int4=int4)
            generator, build_seconds, first_seconds = prepare(Path(folder, "model.onnx"))
            print(f"# the engine took {build_seconds:.1f} s to build, and its generator {first_seconds:.1f} s")
            measure(generator, int4, options.peer)
            del generator


if __name__ == "__main__":
    main()
