"""Divide the private DDS domain ids among the pytest-xdist workers."""

import os

from vad_ros.nodes.harness.node_process import PRIVATE_DOMAIN_IDS


def get_worker_domain_ids():
    """Return the ids that only this worker uses. Without pytest-xdist, return all of them."""
    worker_index = int(os.environ.get('PYTEST_XDIST_WORKER', 'gw0').removeprefix('gw'))
    worker_count = int(os.environ.get('PYTEST_XDIST_WORKER_COUNT', '1'))
    return PRIVATE_DOMAIN_IDS[worker_index::worker_count]
