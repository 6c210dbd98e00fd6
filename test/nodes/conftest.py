"""Fixtures for the node tests. ROS is imported lazily, since test_health.py runs without it."""

from contextlib import ExitStack

import pytest
from dds_domains import get_worker_domain_ids

from vad_ros.nodes.harness.node_process import isolate_dds


@pytest.fixture(scope='module')
def ros_context():
    """Initializes rclpy on loopback, in a DDS domain that no other pytest-xdist worker uses."""
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    isolate_dds(get_worker_domain_ids())
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    yield
    rclpy.shutdown()


@pytest.fixture
def harness_factory(ros_context, tmp_path):
    """Creates harnesses in separate namespaces, and stops their processes after the test."""
    from node_harness import NodeHarness

    with ExitStack() as exit_stack:
        yield lambda: NodeHarness(exit_stack, tmp_path)


@pytest.fixture
def harness(harness_factory):
    return harness_factory()
