"""The configured node's publishers: statuses, events, the active speaker and visualizations."""

import math
import time
from collections.abc import Callable

from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from visualization_msgs.msg import MarkerArray

from vad_ros.core import Box
from vad_ros.cues.base import DebugImages
from vad_ros.drawing.overlay import Overlay
from vad_ros.msg import SpeakingEvent, SpeakingStatus, SpeakingStatusArray
from vad_ros.nodes.debug_image import DebugImagePublisher
from vad_ros.nodes.markers import create_marker_array
from vad_ros.nodes.ros_utils import create_message
from vad_ros.nodes.runtime.heartbeat import StatusUpdate
from vad_ros.turns.messages import MessageFactory
from vad_ros.turns.output_messages import (
    EVENTS_TOPIC,
    FLOOR_TOPIC,
    STATUS_TOPIC,
    OutputMessageBuilder,
)

LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)

_STATUS_QUEUE_SIZE = 30
_EVENTS_QUEUE_SIZE = 500
_EMPTY_STATUS_INTERVAL_S = 0.3  # Throttles the status topic while nobody is in view.
_MARKER_INTERVAL_S = 0.18
_ACK_TIMEOUT_S = 0.2  # How long `close` waits for subscribers to acknowledge the last events.


class Publishers:
    """Uses plain publishers, not lifecycle ones, so that turns can be ended during deactivation.

    `get_debug_images` is called only for updates with a frame, and so only on the worker thread.
    """

    def __init__(self, node: Node, get_debug_images: Callable[[], DebugImages]) -> None:
        """Create the publishers, and latch an initial "no active speaker" on `FLOOR_TOPIC`.

        `get_debug_images` returns a thumbnail renderer for each person id, for the debug image.
        """
        self._node = node
        self._get_debug_images = get_debug_images
        self._publishers_by_topic = {
            STATUS_TOPIC: node.create_publisher(
                SpeakingStatusArray, STATUS_TOPIC, _STATUS_QUEUE_SIZE
            ),
            EVENTS_TOPIC: node.create_publisher(SpeakingEvent, EVENTS_TOPIC, _EVENTS_QUEUE_SIZE),
            FLOOR_TOPIC: node.create_publisher(SpeakingStatus, FLOOR_TOPIC, LATCHED_QOS),
        }
        self._marker_publisher = node.create_publisher(MarkerArray, 'speaking/markers', 1)
        self._debug_image_publisher = DebugImagePublisher(node)
        self._overlay = Overlay()
        self._message_factory = MessageFactory(create_message, frame_id='')
        self._message_builder = OutputMessageBuilder(self._message_factory)
        self._image_bounds = Box(0, 0, 0, 0)
        self._last_empty_array_time_s = -math.inf
        self._last_marker_time_s = -math.inf
        no_speaker = SpeakingStatus(facing=math.nan, distance=math.nan)
        self._publishers_by_topic[FLOOR_TOPIC].publish(no_speaker)

    def publish_statuses(self, update: StatusUpdate) -> None:
        """Publish the status array, and any speech events and change of active speaker.

        An update without a frame is a heartbeat: it uses the node's clock and the last frame's id
        and bounds. Frames with nobody in view are published once per `_EMPTY_STATUS_INTERVAL_S`.
        """
        frame = update.frame
        if frame:
            self._message_factory.frame_id = update.frame_id
            self._image_bounds = frame.bounds
            is_throttled = (
                time.monotonic() - self._last_empty_array_time_s < _EMPTY_STATUS_INTERVAL_S
            )
            if is_throttled and not update.statuses:
                return
        # The first empty array after a non-empty one ends turns, so it is never throttled.
        self._last_empty_array_time_s = -math.inf if update.statuses else time.monotonic()
        stamp = frame.stamp if frame else self._node.get_clock().now().nanoseconds
        for topic, message in self._message_builder.build_messages(
            stamp, update.statuses, self._image_bounds, update.floor_state
        ):
            self._publishers_by_topic[topic].publish(message)

    def publish_visualizations(self, update: StatusUpdate) -> None:
        """Publish the debug image and the markers for a frame, if they have subscribers."""
        frame = update.frame
        if not frame:
            return
        if self._debug_image_publisher.has_subscribers:
            render_image = self._overlay.prepare_render(
                frame, update.statuses, self._get_debug_images
            )
            header = self._message_factory.create_header(frame.stamp)
            self._debug_image_publisher.submit_image(render_image, header)
        are_markers_due = time.monotonic() - self._last_marker_time_s >= _MARKER_INTERVAL_S
        if are_markers_due and self._marker_publisher.get_subscription_count():
            self._last_marker_time_s = time.monotonic()
            header = self._message_factory.create_header(frame.stamp)
            self._marker_publisher.publish(create_marker_array(update.statuses, header))

    def close(self) -> None:
        """Wait briefly for the last events to be delivered, and destroy the publishers."""
        self._publishers_by_topic[EVENTS_TOPIC].wait_for_all_acked(Duration(seconds=_ACK_TIMEOUT_S))
        for publisher in (*self._publishers_by_topic.values(), self._marker_publisher):
            self._node.destroy_publisher(publisher)
        self._debug_image_publisher.close()
