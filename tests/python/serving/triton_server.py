"""Starting Triton, and talking to it."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from servers import LOOPBACK, accepts_connections, free_port, wait_until
from support import BUILD

SERVER = Path(find_spec("pytriton").origin).parent / "tritonserver/bin/tritonserver"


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
            SERVER,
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
        return accepts_connections(self.grpc_port) and accepts_connections(self.http_port)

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

    def load(self, name, content, config="", file="model.onnx", platform=None):
        """Returns the configuration that the server ends up with. A `config` of None leaves out the file."""
        (self.repository / name / "1").mkdir(parents=True)
        (self.repository / name / "1" / file).write_bytes(
            content if isinstance(content, bytes) else content.SerializeToString()
        )
        if config is not None:
            runner = f'platform: "{platform}"' if platform else 'backend: "stoker"'
            (self.repository / name / "config.pbtxt").write_text(f"{runner}\n{config}")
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
