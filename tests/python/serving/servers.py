"""Starting Triton and Ray on loopback, for the tests and for the load benchmark."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from support import BUILD

LOOPBACK = "127.0.0.1"

# Ray reads these when it is imported. Despite its name, the second keeps it to loopback on any system.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
os.environ.setdefault("RAY_worker_niceness", "0")  # or else they starve on a busy machine


def require_isolation():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("These servers must have no network but loopback: start this through tests/python/serving/isolated.")


def free_port():
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


def triton_inputs(arrays, protocol=triton):
    return [
        protocol.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in arrays.items()
    ]


class Triton:
    """NVIDIA's server, with an empty repository into which `load` puts models."""

    def __init__(self, folder, *flags, environment=None):
        self.repository, self.log = folder / "models", folder / "triton.log"
        self.repository.mkdir()
        self.grpc_port, self.http_port = free_port(), free_port()
        command = [
            Path(find_spec("pytriton").origin).parent / "tritonserver/bin/tritonserver",
            *(f"--model-repository={self.repository}", f"--backend-directory={BUILD / 'backends'}"),
            *(f"--grpc-address={LOOPBACK}", f"--grpc-port={self.grpc_port}"),
            *(f"--http-address={LOOPBACK}", f"--http-port={self.http_port}"),
            *("--model-control-mode=explicit", "--allow-metrics=false", *flags),
        ]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **(environment or {})})
        wait_until(self._is_listening, "Triton to start")
        self.client = self.connect()

    def _is_listening(self):
        assert self.process.poll() is None, self.log.read_text()
        return "Started HTTPService" in self.log.read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.terminate()
        try:
            assert self.process.wait(60) == 0, self.log.read_text()
        finally:
            self.process.kill()

    def connect(self):
        return triton.InferenceServerClient(f"{LOOPBACK}:{self.grpc_port}")

    def load(self, name, content, config="", file="model.onnx"):
        """Returns the configuration that the server ends up with. A `config` of None leaves out the file."""
        (self.repository / name / "1").mkdir(parents=True)
        (self.repository / name / "1" / file).write_bytes(
            content if isinstance(content, bytes) else content.SerializeToString()
        )
        if config is not None:
            (self.repository / name / "config.pbtxt").write_text(f'backend: "stoker"\n{config}')
        self.client.load_model(name, client_timeout=120)
        return self.client.get_model_config(name, as_json=True)["config"]

    def infer(self, name, arrays, client=None, **options):
        result = (client or self.client).infer(name, triton_inputs(arrays), client_timeout=120, **options)
        return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}

    def infer_at_once(self, name, requests):
        """Each request's outputs, or its error."""

        def attempt(arrays):
            try:
                return self.infer(name, arrays)
            except InferenceServerException as error:
                return error

        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(attempt, requests))

    def runs(self, name):
        """How many times the model has run successfully."""
        return self.client.get_inference_statistics(name).model_stats[0].execution_count


@contextlib.contextmanager
def ray_cluster(*nodes):
    """Connects to a new local cluster. Each node is given by its variables, and has two CPUs and a resource `node0`..."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, pytest.MonkeyPatch.context() as patch:
        # Without this file, Ray asks the clouds' metadata services where it runs, even with usage reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        patch.setenv("HOME", home)
        patch.setenv("RAY_TMPDIR", home)
        import ray.cluster_utils

        cluster = ray.cluster_utils.Cluster()
        try:
            for index, variables in enumerate(nodes):
                cluster.add_node(
                    node_ip_address=LOOPBACK,
                    num_cpus=2,
                    resources={f"node{index}": 8},
                    object_store_memory=200 << 20,
                    include_dashboard=False,
                    env_vars=variables,
                )
            ray.init(cluster.address, _node_ip_address=LOOPBACK, log_to_driver=False)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@contextlib.contextmanager
def ray_serve(application):
    """Yields the handle and the HTTP port."""
    from ray import serve

    port = free_port()
    serve.start(proxy_location="HeadOnly", http_options={"host": LOOPBACK, "port": port})
    try:
        yield serve.run(application), port
    finally:
        serve.shutdown()
