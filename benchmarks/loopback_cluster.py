"""A Ray cluster of two one-core nodes, which talks to nothing but this machine."""

import os
from contextlib import contextmanager
from unittest.mock import patch

import ray
from ray.cluster_utils import Cluster

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


@contextmanager
def loopback_cluster():
    """Its address. Processes that are started within the block stay on loopback too."""
    # Even with the dashboard and usage statistics off, Ray's API server would ask cloud metadata
    # addresses where it runs, and tasks do not need it.
    with (
        patch.dict(os.environ, _ENVIRONMENT),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server", lambda *_, **__: None),
    ):
        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 2**28}
        nodes = Cluster(True, head_node_args={"include_dashboard": False, **node})
        try:
            nodes.add_node(**node)
            yield nodes.address
        finally:
            ray.shutdown()
            nodes.shutdown()
