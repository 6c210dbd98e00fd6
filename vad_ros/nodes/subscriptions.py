"""The active node's subscriptions. Their callbacks only queue input for the worker."""

import functools
import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Bool

from vad_ros.core import InputError, get_stamp
from vad_ros.core.camera import Camera, get_camera_info_topic
from vad_ros.inputs.detection_messages import DETECTION_ARRAY_TYPES
from vad_ros.inputs.images import decode_depth_image
from vad_ros.nodes.adaptive_subscription import AdaptiveSubscription
from vad_ros.nodes.microphone import MicrophoneSubscriptions
from vad_ros.nodes.ros4hri import Ros4HriBridge
from vad_ros.nodes.ros_utils import get_message_type
from vad_ros.nodes.runtime.worker import Worker

_IMAGE_QUEUE_SIZE = 10
_DETECTIONS_QUEUE_SIZE = 30
_DEPTH_QUEUE_SIZE = 2


class Subscriptions:
    """Subscribed from construction to `close`.

    `microphone`, `ros4hri` and `detections` are `None` if the settings do not use them.
    """

    def __init__(self, node: Node, worker: Worker) -> None:
        """Subscribe to the inputs that `worker.settings` require, and queue them for `worker`.

        The `detector` setting selects the source of person boxes: a detection array topic, ROS4HRI,
        or 'builtin', which needs no topic. The microphone is used only by the voice cue.
        """
        self._node = node
        self._worker = worker
        settings = worker.settings

        self.microphone: MicrophoneSubscriptions | None = None
        if 'voice' in settings.cues:
            self.microphone = MicrophoneSubscriptions(node, worker.audio_synchronizer)

        self.ros4hri: Ros4HriBridge | None = None
        self.detections: AdaptiveSubscription | None = None
        if settings.detector in DETECTION_ARRAY_TYPES:
            self.detections = AdaptiveSubscription(
                node,
                'detections',
                [get_message_type(DETECTION_ARRAY_TYPES[settings.detector])],
                self._on_detections,
                queue_size=_DETECTIONS_QUEUE_SIZE,
            )
        elif settings.detector != 'builtin':
            self.ros4hri = Ros4HriBridge(node, worker)
            self.detections = self.ros4hri.tracked_ids

        self.image = AdaptiveSubscription(
            node,
            'image',
            [Image, CompressedImage],
            self._on_image,
            queue_size=_IMAGE_QUEUE_SIZE,
            reliability=settings.reliability,
        )
        self._depth = AdaptiveSubscription(
            node, 'depth', [Image], self._on_depth, queue_size=_DEPTH_QUEUE_SIZE
        )

        self.camera_info_topics = _get_camera_info_topics(node, self.image.topic_status.topic)
        self._received_camera_info_topics: set[str] = set()
        self._best_effort_subscriptions: list[Any] = []
        for topic in self.camera_info_topics:
            callback = functools.partial(self._on_camera_info, topic)
            self._subscribe_best_effort(CameraInfo, topic, callback)
        self._subscribe_best_effort(Bool, 'voice', self._on_voice)
        self._subscribe_best_effort(Bool, 'robot_speaking', self._on_robot_speaking)

    @property
    def has_camera_info(self) -> bool:
        """Whether a `CameraInfo` message has arrived on any of `camera_info_topics`."""
        return bool(self._received_camera_info_topics)

    def match_publishers(self) -> None:
        """Resubscribe to each input whose publishers require another message type or QoS."""
        for subscription in (self.image, self._depth, self.detections, self.microphone):
            if subscription:
                subscription.match_publishers()

    def close(self) -> None:
        """Unsubscribe from every topic."""
        for component in (self.image, self._depth, self.detections, self.ros4hri, self.microphone):
            if component:
                component.close()
        for subscription in self._best_effort_subscriptions:
            self._node.destroy_subscription(subscription)

    def _subscribe_best_effort(
        self, message_type: Any, topic: str, callback: Callable[[Any], None]
    ) -> None:
        self._best_effort_subscriptions.append(
            self._node.create_subscription(message_type, topic, callback, qos_profile_sensor_data)
        )

    def _get_stamp_or_now(self, message: Any) -> int:
        """Return the message's stamp, or the node's current time if it is unstamped."""
        return get_stamp(message) or self._node.get_clock().now().nanoseconds

    def _on_image(self, message: Image | CompressedImage) -> None:
        self._worker.input_queue.add_image(message, self._get_stamp_or_now(message))

    def _on_detections(self, message: Any) -> None:
        with self._worker.input_queue.lock_messages() as messages:
            messages.add_detections(message)

    def _on_camera_info(self, topic: str, message: CameraInfo) -> None:
        """Queue the calibration if `topic` is the first active topic in `camera_info_topics`.

        A topic is active once it has delivered a message.
        """
        self._received_camera_info_topics.add(topic)
        preferred_topic = min(self._received_camera_info_topics, key=self.camera_info_topics.index)
        if topic == preferred_topic:
            self._worker.queue_camera(Camera.from_info(message))

    def _on_depth(self, message: Image) -> None:
        try:
            self._worker.queue_depth(decode_depth_image(self._get_stamp_or_now(message), message))
        except InputError as error:
            self._worker.health_monitor.increment_counter('depth_invalid', detail=str(error))

    def _on_voice(self, message: Bool) -> None:
        """Queue the flag of the robot's external voice activity detector."""
        self._worker.audio_synchronizer.add_voice(message.data, time.monotonic())

    def _on_robot_speaking(self, message: Bool) -> None:
        self._worker.audio_synchronizer.add_robot_speaking(message.data, time.monotonic())


def _get_camera_info_topics(node: Node, image_topic: str) -> list[str]:
    """Return the topics that may carry `CameraInfo`, in order of priority.

    A remapped `camera_info` is the only candidate. Otherwise the image's sibling topic comes first.
    """
    resolved_topic = node.resolve_topic_name('camera_info')
    is_remapped = resolved_topic != node.resolve_topic_name('camera_info', only_expand=True)
    if is_remapped:
        return [resolved_topic]
    sibling_topic = get_camera_info_topic(image_topic)
    if sibling_topic == resolved_topic:
        return [resolved_topic]
    return [sibling_topic, resolved_topic]
