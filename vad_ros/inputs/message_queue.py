"""Holds each image message briefly, so that its detections can arrive, and then decodes it.

The node and bag replay share this. Arrival times are seconds on any one clock. Matching
detections to frames by stamp happens later, in `vad_ros.inputs.synchronizer`.
"""

from collections import deque
from collections.abc import Collection
from typing import Any, NamedTuple

from vad_ros.core.boxes import Detections
from vad_ros.core.errors import InputError
from vad_ros.core.frames import Frame
from vad_ros.core.settings import MessageSettings
from vad_ros.inputs.detection_messages import DetectionParser, merge_hri_regions
from vad_ros.inputs.detections import map_detections_to_image
from vad_ros.inputs.diagnostics import CounterCallback
from vad_ros.inputs.images import decode_image
from vad_ros.inputs.synchronizer import SAME_FRAME_TOLERANCE_NS

MAX_QUEUED_IMAGES = 32  # With this many queued, the oldest image stops waiting.
_MAX_QUEUED_DETECTION_MESSAGES = 64  # Beyond this, the oldest message is dropped.
_REGION_TIMEOUT_S = 0.5  # A ROS4HRI region expires this long after its arrival.


class QueuedImage(NamedTuple):
    """An undecoded image message, with its stream time and its arrival time."""

    message: Any
    stamp: int
    arrival_time_s: float


class _QueuedRegion(NamedTuple):
    message: Any
    arrival_time_s: float


class MessageQueue:
    """The queues of image and detection messages.

    `decode_image` may run while another thread adds messages. The caller must serialize all other
    calls. Parsed and rejected messages are reported to `increment_counter`.
    """

    def __init__(self, settings: MessageSettings, increment_counter: CounterCallback) -> None:
        self.settings = settings
        self.images: deque[QueuedImage] = deque()
        self._increment_counter = increment_counter
        self._parser = DetectionParser(increment_counter)
        self._detection_queue: deque[Detections] = deque(maxlen=_MAX_QUEUED_DETECTION_MESSAGES)
        self._last_detection_stamp: int | None = None
        self._hri_regions_by_person: dict[str, _QueuedRegion] = {}
        self._has_unqueued_hri_update = False

    def add_image(self, message: Any, stamp: int, arrival_time_s: float) -> None:
        """Queue an `Image` or `CompressedImage`.

        ROS4HRI publishes each person's box (region) separately. If those have changed since the
        previous image, they are first queued as one detection message.
        """
        if self._has_unqueued_hri_update:
            self._queue_hri_regions(arrival_time_s)
        self.images.append(QueuedImage(message, stamp, arrival_time_s))

    def add_detections(self, message: Any) -> None:
        """Parse and queue a `vision_msgs` or `yolo_msgs` array. An invalid one is only counted."""
        self._increment_counter('detections')
        try:
            detections = self._parser.parse_message(message, self.settings)
        except InputError as error:
            self._increment_counter('detections_invalid', detail=str(error))
        else:
            self._queue_detections(detections)

    def set_tracked_ids(self, person_ids: Collection[str]) -> None:
        """Discard the stored boxes (regions) of everyone not in ROS4HRI's tracked `person_ids`."""
        self._hri_regions_by_person = {
            person_id: region
            for person_id, region in self._hri_regions_by_person.items()
            if person_id in person_ids
        }
        if not person_ids:
            # No region message will follow, so this is the only sign that the scene is empty.
            self._has_unqueued_hri_update = True

    def add_region(self, person_id: str, message: Any, arrival_time_s: float) -> None:
        """Store one person's newest ROS4HRI box message, which is queued with the next image."""
        self._hri_regions_by_person[person_id] = _QueuedRegion(message, arrival_time_s)
        self._has_unqueued_hri_update = True

    def get_remaining_wait_s(self, now_s: float) -> float:
        """Return how much longer the oldest image, which must exist, waits for its detections.

        Return 0 if faces are detected internally (`builtin`), the image queue is full, or
        detections for this image or a later one have arrived.
        """
        image = self.images[0]
        if self.settings.detector == 'builtin' or len(self.images) >= MAX_QUEUED_IMAGES:
            return 0.0
        detection_stamp = self._last_detection_stamp
        if detection_stamp is not None and detection_stamp >= image.stamp - SAME_FRAME_TOLERANCE_NS:
            return 0.0
        deadline_s = image.arrival_time_s + self.settings.detection_wait
        return max(deadline_s - now_s, 0.0)

    def pop_image(self) -> QueuedImage:
        """Remove and return the oldest image."""
        return self.images.popleft()

    def decode_image(self, queued_image: QueuedImage) -> tuple[Frame, list[Detections]] | None:
        """Decode an image, and drain the detection queue with its boxes in that image's pixels.

        If the image is invalid, return None and leave the detections queued for the next one.
        """
        try:
            frame = decode_image(queued_image.stamp, queued_image.message)
        except InputError as error:
            self._increment_counter('images_invalid', detail=str(error))
            return None
        mapped_detections = []
        # `popleft` is atomic, so this needs no lock while another thread appends.
        for _ in range(len(self._detection_queue)):
            detections = self._detection_queue.popleft()
            mapped_detections.append(
                map_detections_to_image(detections, frame.bounds, self.settings)
            )
        return frame, mapped_detections

    def _queue_hri_regions(self, now_s: float) -> None:
        """Drop ROS4HRI boxes older than `_REGION_TIMEOUT_S`, and queue the rest as one message."""
        self._has_unqueued_hri_update = False
        expiry_time_s = now_s - _REGION_TIMEOUT_S
        self._hri_regions_by_person = {
            person_id: region
            for person_id, region in self._hri_regions_by_person.items()
            if region.arrival_time_s > expiry_time_s
        }
        self._increment_counter('boxes', len(self._hri_regions_by_person))
        self._increment_counter('detections')
        messages = {
            person_id: region.message for person_id, region in self._hri_regions_by_person.items()
        }
        self._queue_detections(merge_hri_regions(messages))

    def _queue_detections(self, detections: Detections) -> None:
        self._detection_queue.append(detections)
        self._last_detection_stamp = detections.stamp
