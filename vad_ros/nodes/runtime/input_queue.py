"""The bounded, thread-safe queue of images and detections between the executor and the worker."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vad_ros.core import Detections, Frame
from vad_ros.inputs.message_queue import MAX_QUEUED_IMAGES, MessageQueue, QueuedImage
from vad_ros.nodes.runtime.health_monitor import HealthMonitor
from vad_ros.nodes.settings import NodeSettings


class InputQueue:
    """Adding never blocks. When the worker falls behind, the oldest images are dropped."""

    def __init__(self, settings: NodeSettings, health_monitor: HealthMonitor) -> None:
        self.dropped_count = 0  # The running total of images dropped for overload.
        self._messages = MessageQueue(settings, health_monitor.increment_counter)
        self._health_monitor = health_monitor
        self._condition = threading.Condition()
        self._is_closed = False

    @contextmanager
    def lock_messages(self) -> Iterator[MessageQueue]:
        """Yield the message queue for modification, and then wake the worker if an image waits."""
        with self._condition:
            yield self._messages
            if self._messages.images:
                self._condition.notify()

    def add_image(self, message: Any, stamp: int) -> None:
        """Queue an undecoded image message. If the queue is full, drop the oldest image."""
        self._health_monitor.record_image(stamp)
        with self.lock_messages() as messages:
            if len(messages.images) == MAX_QUEUED_IMAGES:
                self._drop_oldest_image()
            messages.add_image(message, stamp, time.monotonic())

    def close(self) -> None:
        """Discard the queued images, and make `wait_for_image` return `None`."""
        with self._condition:
            self._is_closed = True
            self._messages.images.clear()
            self._condition.notify()

    def wait_for_image(self, settings: NodeSettings) -> QueuedImage | None:
        """Pop the oldest image once its detections have arrived or `detection_wait` has elapsed.

        Images older than `settings.detection_wait + settings.max_latency` seconds are dropped,
        except for the newest image. Return `None` if the queue is closed.
        """
        with self._condition:
            self._messages.settings = settings
            while not self._is_closed:
                if not self._messages.images:
                    self._condition.wait()
                    continue
                now_s = time.monotonic()
                self._drop_late_images(now_s - settings.detection_wait - settings.max_latency)
                remaining_wait_s = self._messages.get_remaining_wait_s(now_s)
                if remaining_wait_s == 0:
                    return self._messages.pop_image()
                self._condition.wait(remaining_wait_s)
        return None

    def decode_image(self, image: QueuedImage) -> tuple[Frame, list[Detections]] | None:
        """Return the frame and the pending detections, or `None` if the image is invalid.

        Decoding is slow, so it runs without the lock.
        """
        return self._messages.decode_image(image)

    def _drop_late_images(self, min_arrival_time_s: float) -> None:
        """Drop the images that arrived before `min_arrival_time_s`, but never the newest image."""
        images = self._messages.images
        while len(images) > 1 and images[0].arrival_time_s < min_arrival_time_s:
            self._drop_oldest_image()

    def _drop_oldest_image(self) -> None:
        self._messages.images.popleft()
        self.dropped_count += 1
        self._health_monitor.increment_counter('images_dropped')
