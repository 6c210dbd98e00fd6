"""Render and publish the debug image without delaying the detector or the other topics."""

import array
import logging
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
from rclpy.context import Context
from rclpy.node import Node
from rclpy.parameter import Parameter
from sensor_msgs.msg import CompressedImage, Image

from vad_ros.nodes.ros_utils import create_image_message

_DEBUG_IMAGE_TOPIC = 'speaking/debug_image'
_JPEG_FORMAT = 'bgr8; jpeg compressed bgr8'  # In image_transport's notation.
_STOP_TIMEOUT_S = 0.2  # How long `close` waits for the current image to finish.

_logger = logging.getLogger(__name__)


class _RenderJob(NamedTuple):
    render_image: Callable[[], np.ndarray]
    header: Any


class DebugImagePublisher:
    """Renders on a separate thread, and publishes from a separate DDS participant.

    All of a participant's topics share one shared-memory segment. A raw image overflows Fast DDS's
    default segment, and the small messages behind it then wait seconds for retransmission.
    """

    def __init__(self, node: Node) -> None:
        """Start the render thread, and a hidden node in the namespace and domain of `node`.

        The hidden node has its own context, and so its own DDS participant. Otherwise large images
        would overflow the shared memory of `node`, and delay its small messages.
        """
        self._context = Context()
        self._context.init(initialize_logging=False, domain_id=node.context.get_domain_id())
        self._node = Node(
            f'_{node.get_name()}_debug',
            context=self._context,
            namespace=node.get_namespace(),
            use_global_arguments=False,
            enable_rosout=False,
            start_parameter_services=False,
            parameter_overrides=[Parameter('start_type_description_service', value=False)],
        )
        topic = node.resolve_topic_name(_DEBUG_IMAGE_TOPIC)
        self._raw_publisher = self._node.create_publisher(Image, topic, 1)
        self._jpeg_publisher = self._node.create_publisher(
            CompressedImage, f'{topic}/compressed', 1
        )
        self._pending_job: _RenderJob | None = None
        self._wake_event = threading.Event()
        self._is_closed = False
        self._thread = threading.Thread(target=self._run, name='drawing', daemon=True)
        self._thread.start()

    @property
    def has_subscribers(self) -> bool:
        """Whether the raw or the compressed topic has a subscriber."""
        publishers = (self._raw_publisher, self._jpeg_publisher)
        return any(publisher.get_subscription_count() for publisher in publishers)

    def submit_image(self, render_image: Callable[[], np.ndarray], header: Any) -> None:
        """Schedule a BGR image for rendering and publishing, replacing any pending image."""
        self._pending_job = _RenderJob(render_image, header)
        self._wake_event.set()

    def close(self) -> None:
        """Stop the thread, and destroy the DDS participant."""
        self._is_closed = True
        self._wake_event.set()
        self._thread.join(_STOP_TIMEOUT_S)
        self._node.destroy_node()
        self._context.shutdown()
        self._context.destroy()

    def _run(self) -> None:
        """Render and publish the newest submitted image on each wake-up, until `close`."""
        while not self._is_closed:
            self._wake_event.wait()
            self._wake_event.clear()
            job = self._pending_job
            self._pending_job = None
            if job is None:
                continue
            try:
                self._publish_image(job.render_image(), job.header)
            except Exception:  # For example, `close` destroyed the publishers during rendering.
                _logger.debug('Publishing the debug image failed', exc_info=True)

    def _publish_image(self, bgr_image: np.ndarray, header: Any) -> None:
        if self._jpeg_publisher.get_subscription_count():
            _, encoded_image = cv2.imencode('.jpg', bgr_image)
            jpeg_bytes = array.array('B', encoded_image.tobytes())
            self._jpeg_publisher.publish(
                CompressedImage(header=header, format=_JPEG_FORMAT, data=jpeg_bytes)
            )
        if self._raw_publisher.get_subscription_count():
            self._raw_publisher.publish(create_image_message(bgr_image, header))
