"""Times a decoder's tokens on one thread of the CPU, beside ONNX Runtime, and prints rows of CSV.

    python bench/cpu_decoding.py MODEL.onnx

The model is one that ONNX Runtime GenAI's builder wrote for the CPU, with heads of 64. Both runtimes update the
cache in place, each in a process of its own. A time is the median of the processor time that a token takes.
"""

import argparse
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from worker import Worker

CONTEXTS, ANSWER, HEAD = (32, 1800), 16, 64
LENGTH = max(CONTEXTS) + ANSWER

# Yields after each token that follows a prompt of that length.
Decode = Callable[[int], Iterator[object]]


def load_stoker(path: Path) -> Decode:
    import stoker

    generator = stoker.Generator(stoker.build(path, device="cpu", threads=1), LENGTH)
    return lambda length: generator.generate(range(length), ANSWER + 1)


def load_onnxruntime(path: Path) -> Decode:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    caches = {
        x.name: onnxruntime.OrtValue.ortvalue_from_numpy(np.ones((1, x.shape[1], LENGTH, HEAD), np.float32))
        for x in session.get_inputs()
        if x.name.startswith("past")
    }

    def decode(length: int) -> Iterator[None]:
        for name, cache in caches.items():
            binding.bind_ortvalue_input(name, cache)
            binding.bind_ortvalue_output(name.replace("past_key_values", "present"), cache)
        for position in range(length, length + ANSWER + 1):
            binding.bind_cpu_input("input_ids", np.array([[position]]))
            binding.bind_cpu_input("attention_mask", np.ones((1, position), np.int64))
            binding.bind_output("logits")
            yield session.run_with_iobinding(binding)

    return decode


def measure(load: Callable[[Path], Decode], path: Path) -> str:
    decode, cells = load(path), []
    for context in CONTEXTS:
        moments = [time.process_time() for _ in decode(context - ANSWER // 2)]
        cells.append(f"{statistics.median(np.diff(moments)) * 1e3:.1f}")
    return ",".join([*cells, str(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    path = parser.parse_args().model
    print("Runtime", *(f"Context of {context} (ms)" for context in CONTEXTS), "Peak memory (MiB)", sep=",")
    for name, load in {"Stoker": load_stoker, "ONNX Runtime": load_onnxruntime}.items():
        worker = Worker(measure, timeout=600)
        print(name, worker(load, path), sep=",", flush=True)
        worker.close()


if __name__ == "__main__":
    main()
