"""The ROS 2 nodes and their interfaces to topics, services and parameters.

`runtime` holds the threads and queues behind the node, and imports no ROS. `harness` starts a
private node and plays recordings to it.
"""

__all__ = ['harness', 'main', 'ros_utils', 'settings', 'turn_to_speaker']
