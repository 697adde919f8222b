"""Has 16 clients send single digits to a server for a minute, checks every answer, and prints throughput and latency."""

import argparse
import contextlib
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import stoker
from ray_cluster import ray_cluster, ray_serve
from servers import require_isolation
from support import ROOT
from triton_server import Triton

CLIENTS = 16


@contextlib.contextmanager
def on_triton(engine):
    config = (
        'max_batch_size: 16 instance_group { kind: KIND_CPU } parameters { key: "threads" value { string_value: "1" } }'
    )
    with tempfile.TemporaryDirectory() as folder, Triton(Path(folder)) as server:
        server.load("digits", engine.serialize(), config, "model.engine")
        yield lambda inputs: server.infer("digits", inputs)


@contextlib.contextmanager
def on_ray(engine):
    from ray import serve

    import stoker.ray

    with ray_cluster({}), ray_serve():
        handle = serve.run(stoker.ray.deployment(engine, device="cpu"))
        yield lambda inputs: handle.remote(inputs).result(timeout_s=60)


SERVERS = {"engine": lambda engine: contextlib.nullcontext(engine.run), "triton": on_triton, "ray": on_ray}


def client(infer, pictures, expected, first, end):
    """The latencies, and how many answers were wrong. An error ends the whole run."""
    latencies, wrong, index = [], 0, first
    while (start := time.perf_counter()) < end:
        index = (index + 1) % len(pictures)
        found = infer({"picture": pictures[index, None]})["probabilities"]
        latencies.append(time.perf_counter() - start)
        wrong += not (found.shape == (1, 10) and np.abs(found - expected[index]).max() < 1e-4)
    return latencies, wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers", nargs="+", choices=SERVERS)
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    require_isolation()
    engine = stoker.build(ROOT / "examples/digits/digits.onnx", "cpu", threads=1)
    pictures = np.random.default_rng(0).random((256, 1, 28, 28), np.float32) ** 8
    expected = engine.run({"picture": pictures})["probabilities"]

    for name in arguments.servers:
        with SERVERS[name](engine) as infer, ThreadPoolExecutor(CLIENTS) as pool:
            infer({"picture": pictures[:1]})
            end = time.perf_counter() + arguments.seconds
            clients = [pool.submit(client, infer, pictures, expected, 16 * i, end) for i in range(CLIENTS)]
            latencies, wrong = zip(*(c.result() for c in clients), strict=True)
        milliseconds = 1e3 * np.concatenate(latencies)
        median, p99 = np.percentile(milliseconds, [50, 99])
        rate = len(milliseconds) / arguments.seconds
        print(
            f"{name}: {len(milliseconds)} answers, {sum(wrong)} wrong, {rate:.0f}/s, median {median:.2f} ms, p99 {p99:.2f} ms"
        )
        assert not any(wrong)


if __name__ == "__main__":
    main()
