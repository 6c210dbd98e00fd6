"""A node that discards its input: the baseline for the CPU cost of receiving messages."""

import rclpy
from sensor_msgs.msg import Image

from vad_ros.nodes.ros_utils import get_message_type, open_ros_session, spin_until_stopped
from vad_ros.utils.process import tune_process

_IMAGE_QUEUE_DEPTH = 10
_DETECTION_QUEUE_DEPTH = 30
_TIMER_PERIOD_S = 1.0


def main() -> None:
    """Subscribe to images and detections until the process is interrupted."""
    tune_process()
    with open_ros_session() as stop_event:
        node = rclpy.create_node('idle')
        node.create_subscription(Image, 'image', lambda _: None, _IMAGE_QUEUE_DEPTH)
        array_type = get_message_type('vision_msgs/msg/Detection2DArray')
        node.create_subscription(array_type, 'detections', lambda _: None, _DETECTION_QUEUE_DEPTH)
        node.create_timer(_TIMER_PERIOD_S, lambda: None)
        spin_until_stopped(node, stop_event)


if __name__ == '__main__':
    main()
