"""Helpers around rclpy: creating messages by type name, and spinning until a signal arrives."""

import array
import functools
import importlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image

from vad_ros.core import SettingsError
from vad_ros.utils.process import install_signal_handlers

_ERROR_LOG_INTERVAL_S = 5


@functools.cache
def get_message_type(type_name: str) -> Any:
    """Import and return the message class for a name such as `std_msgs/msg/Bool`."""
    package_name, _, class_name = type_name.split('/')
    try:
        return getattr(importlib.import_module(f'{package_name}.msg'), class_name)
    except (ImportError, AttributeError) as error:
        raise SettingsError(
            f'the detector parameter requires the message type {type_name}, which is not '
            'installed; install it, or set detector to builtin'
        ) from error


def create_message(type_name: str, /, **fields: Any) -> Any:
    """Return a message of the named type with the given field values."""
    return get_message_type(type_name)(**fields)


def create_image_message(bgr_image: np.ndarray, header: Any) -> Image:
    """Return a `bgr8` message with a copy of `bgr_image`, a (height, width, 3) uint8 array."""
    # rclpy validates the field byte by byte unless it is given this exact type.
    pixel_bytes = array.array('B')
    pixel_bytes.frombytes(np.ascontiguousarray(bgr_image).data.cast('B'))
    height, width = bgr_image.shape[:2]
    return Image(
        header=header, height=height, width=width, encoding='bgr8', step=3 * width, data=pixel_bytes
    )


@contextmanager
def open_ros_session() -> Iterator[threading.Event]:
    """Initialize rclpy, and yield an event that is set by SIGINT, SIGTERM or SIGHUP.

    The ROS context stays valid until the block ends, so a node can publish while it shuts down.
    """
    stop_event = threading.Event()
    install_signal_handlers(stop_event.set)
    # rclpy's signal handlers would shut the context down before the last messages are published.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        yield stop_event
    finally:
        rclpy.shutdown()


def spin_until_stopped(node: Node, stop_event: threading.Event) -> None:
    """Run the node's callbacks until `stop_event` is set.

    The event is checked only between callbacks, so the node must have a timer.
    """
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    while not stop_event.is_set():
        try:
            executor.spin_once()
        except Exception as error:  # rclpy raises when an invalid transition is requested.
            node.get_logger().error(
                f'{type(error).__name__}: {error}', throttle_duration_sec=_ERROR_LOG_INTERVAL_S
            )
    executor.shutdown()
