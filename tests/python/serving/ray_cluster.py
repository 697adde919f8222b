"""Starting a Ray cluster, and Ray Serve on it."""

import contextlib
import os
import tempfile
from pathlib import Path

import pytest

from servers import LOOPBACK, free_port

# Ray reads these when it is imported. Despite its name, the second keeps it to loopback on any system.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
os.environ["RAY_USAGE_STATS_REPORT_URL"] = "nowhere"  # or else Ray reports that reporting is off
os.environ.setdefault("RAY_worker_niceness", "0")  # or else they starve on a busy machine
os.environ.setdefault("RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S", "60")

# One for the process: Ray keeps a token there, and its later clusters go on using the first one's.
HOME = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
# Without this file, Ray asks the clouds' metadata services where it runs, even with usage reporting off.
Path(HOME.name, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")


@contextlib.contextmanager
def ray_cluster(*nodes):
    """Connects to a new local cluster. Each node is given by options of `add_node`, and has a resource `node0`..."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", HOME.name)
        patch.setenv("RAY_TMPDIR", HOME.name)
        import ray.cluster_utils

        cluster = ray.cluster_utils.Cluster()
        try:
            for index, options in enumerate(nodes):
                cluster.add_node(
                    node_ip_address=LOOPBACK,
                    resources={f"node{index}": 8},
                    object_store_memory=200 << 20,
                    include_dashboard=False,
                    **{"num_cpus": 2, "num_gpus": 0, **options},
                )
            ray.init(cluster.address, _node_ip_address=LOOPBACK, log_to_driver=False)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@contextlib.contextmanager
def ray_serve():
    """Yields the HTTP port."""
    from ray import serve

    port = free_port()
    serve.start(proxy_location="HeadOnly", http_options={"host": LOOPBACK, "port": port})
    try:
        yield port
    finally:
        serve.shutdown()
