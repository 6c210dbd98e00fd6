"""The node's worker thread, input queue, heartbeat and health monitor. They import no ROS."""

__all__ = ['health_monitor', 'heartbeat', 'worker']
