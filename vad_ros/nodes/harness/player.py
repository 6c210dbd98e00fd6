"""A node that publishes recorded images and detections to vad_node, and receives its outputs."""

import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import rclpy
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image

from vad_ros.core import VadError
from vad_ros.inputs.detection_messages import DETECTION_ARRAY_TYPES
from vad_ros.msg import SpeakingEvent, SpeakingStatusArray
from vad_ros.nodes.harness.node_process import (
    create_unique_namespace,
    isolate_dds,
    run_node_process,
)
from vad_ros.nodes.ros_utils import create_image_message, create_message, get_message_type
from vad_ros.recordings.recording import RecordedFrame
from vad_ros.turns.messages import MessageFactory

DETECTION_ARRAY_TYPE = DETECTION_ARRAY_TYPES['vision_msgs']
MESSAGE_FACTORY = MessageFactory(create_message)

_IMAGE_QUEUE_SIZE = 10
_DETECTIONS_QUEUE_SIZE = 30
_STATUS_QUEUE_SIZE = 100
_EVENTS_QUEUE_SIZE = 1000
_POLL_INTERVAL_S = 0.05  # `spin_until` evaluates its condition at least this often.
_STARTUP_TIMEOUT_S = 120  # For each step of the node's startup.
_STARTUP_ERROR = 'vad_node did not start'


class Player(Node):
    """Stands in for a camera and a person detector.

    Assign callbacks to `on_status` and `on_event`. They run only while the player spins.
    """

    def __init__(self, namespace: str) -> None:
        super().__init__('player', namespace=namespace, use_global_arguments=False)
        self.on_status: Callable[[SpeakingStatusArray], None] = lambda _: None
        self.on_event: Callable[[SpeakingEvent], None] = lambda _: None
        self.has_received_status = False
        self.image_publisher = self.create_publisher(Image, 'image', _IMAGE_QUEUE_SIZE)
        self.detection_publisher = self.create_publisher(
            get_message_type(DETECTION_ARRAY_TYPE), 'detections', _DETECTIONS_QUEUE_SIZE
        )
        self.create_subscription(
            SpeakingStatusArray, 'speaking/status', self._forward_status, _STATUS_QUEUE_SIZE
        )
        self.create_subscription(
            SpeakingEvent, 'speaking/events', self._forward_event, _EVENTS_QUEUE_SIZE
        )
        self._private_executor = SingleThreadedExecutor()
        self._private_executor.add_node(self)

    def spin_for_duration(self, duration_s: float) -> None:
        """Run callbacks for `duration_s`. If that is not positive, run at most one callback."""
        self.spin_until(lambda: False, duration_s)

    def spin_until(self, condition: Callable[[], object], timeout_s: float) -> bool:
        """Run callbacks until `condition()` is true, and return False if `timeout_s` ends first."""
        deadline_s = time.monotonic() + timeout_s
        while not condition():
            remaining_s = max(deadline_s - time.monotonic(), 0)
            self._private_executor.spin_once(min(remaining_s, _POLL_INTERVAL_S))
            if time.monotonic() >= deadline_s:
                return bool(condition())
        return True

    def activate_node(self, process: subprocess.Popen[bytes]) -> None:
        """Wait for the discovery of the node in `process`, and then configure and activate it."""
        client = self.create_client(ChangeState, 'vad_node/change_state')
        for label in ('configure', 'activate'):
            self._wait_for_startup_step(process, client.service_is_ready)
            future = client.call_async(ChangeState.Request(transition=Transition(label=label)))
            self._wait_for_startup_step(process, future.done)
            if not future.result().success:
                raise VadError(_STARTUP_ERROR)
        self.destroy_client(client)

    def wait_for_node(self, process: subprocess.Popen[bytes]) -> None:
        """Wait until the node in `process` publishes statuses and subscribes to the images."""

        def is_connected() -> bool:
            return self.has_received_status and self.image_publisher.get_subscription_count() > 0

        self._wait_for_startup_step(process, is_connected)
        if process.poll() is not None:
            raise VadError(_STARTUP_ERROR)

    def publish_frame(self, recorded_frame: RecordedFrame, stamp_offset_ns: int) -> None:
        """Publish any detections and then the image, with `stamp_offset_ns` added to the stamps."""
        if detections := recorded_frame.detections:
            stamp = 0 if detections.stamp is None else detections.stamp + stamp_offset_ns
            message = MESSAGE_FACTORY.create_detection_array(stamp, detections.people)
            self.detection_publisher.publish(message)
        frame = recorded_frame.frame
        header = MESSAGE_FACTORY.create_header(frame.stamp + stamp_offset_ns)
        self.image_publisher.publish(create_image_message(frame.pixels, header))

    def _wait_for_startup_step(
        self, process: subprocess.Popen[bytes], is_complete: Callable[[], bool]
    ) -> None:
        """Spin until `is_complete()`. Raise `VadError` on a timeout or if `process` exits first."""
        self.spin_until(lambda: process.poll() is not None or is_complete(), _STARTUP_TIMEOUT_S)
        if not is_complete():
            raise VadError(_STARTUP_ERROR)

    def _forward_status(self, message: SpeakingStatusArray) -> None:
        self.has_received_status = True
        self.on_status(message)

    def _forward_event(self, event: SpeakingEvent) -> None:
        self.on_event(event)


@contextmanager
def run_private_node(
    parameters: Mapping[str, Any],
) -> Iterator[tuple[Player, subprocess.Popen[bytes]]]:
    """Start vad_node on loopback, and yield a connected player and the node's process."""
    isolate_dds()
    namespace = create_unique_namespace()
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    try:
        with run_node_process(namespace, {**parameters, 'autostart': False}) as process:
            player = Player(namespace)
            player.activate_node(process)
            player.wait_for_node(process)
            yield player, process
    finally:
        rclpy.shutdown()
