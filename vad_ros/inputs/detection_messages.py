"""Parses `vision_msgs`, `yolo_msgs` and ROS4HRI messages into detections, live or from a bag."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from vad_ros.core.boxes import MAX_DETECTIONS, Box, Detection, Detections, check_detection_count
from vad_ros.core.errors import InputError
from vad_ros.core.settings import MessageSettings
from vad_ros.core.time import get_stamp
from vad_ros.inputs.detections import resolve_box_kind
from vad_ros.inputs.diagnostics import CounterCallback

DETECTION_ARRAY_TYPES = {
    'vision_msgs': 'vision_msgs/msg/Detection2DArray',
    'yolo_msgs': 'yolo_msgs/msg/DetectionArray',
}
HRI_IDS_TYPE = 'hri_msgs/msg/IdsList'
HRI_REGION_TYPE = 'hri_msgs/msg/NormalizedRegionOfInterest2D'

MAX_OBJECTS = 4096
"""A message with more objects than this, of any class, is rejected entirely."""

_MAX_REPORTED_CLASS_LENGTH = 40  # Characters of a class name that the diagnostics show.


class _RawDetection(NamedTuple):
    """One object of any class. `class_labels` is its class name, and its index if that is known."""

    class_labels: tuple[str, ...]
    score: float
    id: str
    box: Box


class _ClassFilter:
    """Selects the objects whose class is one of the `person_classes` setting."""

    def __init__(self, settings: MessageSettings) -> None:
        # An object without a class is taken to be a person.
        self._accepted_labels = {'', *(label.lower() for label in settings.person_classes)}
        if resolve_box_kind(settings.detector, settings.box_kind) == 'face':
            self._accepted_labels.add('face')
        # Index 0 is "person" only in some networks, so a named class is matched by its index
        # only if the setting lists nothing but indices.
        self._should_match_class_index = all(label.isdecimal() for label in settings.person_classes)

    def is_person(self, detection: _RawDetection) -> bool:
        """Return whether the detection's class is accepted as a person. `*` accepts any class.

        `class_labels` is the class name, followed by the class index if that is known. The index is
        compared only if the `person_classes` setting lists nothing but indices.
        """
        if '*' in self._accepted_labels:
            return True
        labels = (
            detection.class_labels if self._should_match_class_index else detection.class_labels[:1]
        )
        return any(label.lower() in self._accepted_labels for label in labels)


class DetectionParser:
    """Extracts the people from one stream of `vision_msgs` or `yolo_msgs` detection arrays."""

    def __init__(self, increment_counter: CounterCallback) -> None:
        self._increment_counter = increment_counter
        self._has_track_ids = False  # Set once the stream's `id` fields prove to be track ids.

    def parse_message(self, message: Any, settings: MessageSettings) -> Detections:
        """Return the people in `message`, with boxes in the detector's coordinates.

        Each object increments the counter `boxes`, `other_class` or `low_score`. Raise
        `InputError` if `message` is too large, or is None because it could not be deserialized.
        """
        raw_detections = _parse_detection_array(message, settings.detector)

        # Some detectors put the class label in `id`. Others number tracks from 0, which is also
        # the index of "person". So ids are used once any id has differed from its class label.
        if not self._has_track_ids:
            self._has_track_ids = any(map(_has_non_label_id, raw_detections))

        class_filter = _ClassFilter(settings)
        detections = []
        for raw_detection in raw_detections:
            if not class_filter.is_person(raw_detection):
                class_name = raw_detection.class_labels[0][:_MAX_REPORTED_CLASS_LENGTH]
                self._increment_counter('other_class', detail=class_name)
            elif not _is_score_accepted(raw_detection.score, settings.min_score):
                self._increment_counter('low_score')
            else:
                self._increment_counter('boxes')
                track_id = raw_detection.id if self._has_track_ids else ''
                detections.append(Detection(raw_detection.box, track_id))
        check_detection_count(detections)
        return Detections(_find_array_stamp(message), detections)


def merge_hri_regions(regions: Mapping[str, Any]) -> Detections:
    """Merge ROS4HRI region messages, keyed by person id, into one message with the newest stamp.

    The boxes stay normalized, from 0 to 1. Regions beyond `MAX_DETECTIONS` are dropped.
    """
    detections = []
    stamps = []
    for person_id, region in regions.items():
        box = Box(region.xmin, region.ymin, region.xmax, region.ymax)
        detections.append(Detection(box, person_id))
        stamp = get_stamp(region)
        if stamp is not None:
            stamps.append(stamp)
    return Detections(max(stamps, default=None), detections[:MAX_DETECTIONS])


def _parse_detection_array(message: Any, message_package: str) -> list[_RawDetection]:
    """Return the class, score, track id and box of every detection in `message`, unfiltered.

    `message` is a `yolo_msgs/DetectionArray` if `message_package` is 'yolo_msgs', and otherwise a
    `vision_msgs/Detection2DArray`. Raise `InputError` if it has more than `MAX_OBJECTS` detections,
    or is None because it could not be deserialized.
    """
    if message is None:
        raise InputError('the message is corrupt')
    object_count = len(message.detections)
    if object_count > MAX_OBJECTS:
        raise InputError(f'{object_count} objects are past the limit of {MAX_OBJECTS}')
    parse_detection = (
        _parse_yolo_msgs_detection
        if message_package == 'yolo_msgs'
        else _parse_vision_msgs_detection
    )
    return [parse_detection(detection) for detection in message.detections]


def _parse_vision_msgs_detection(detection: Any) -> _RawDetection:
    """Parse a `vision_msgs/Detection2D`, in the current layout or the flatter one of ROS 1."""
    center = getattr(detection.bbox.center, 'position', detection.bbox.center)
    box = Box.from_center(center.x, center.y, detection.bbox.size_x, detection.bbox.size_y)
    track_id = getattr(detection, 'id', '')
    hypotheses = [getattr(result, 'hypothesis', result) for result in detection.results]
    if not hypotheses:  # An empty label and a score of 0 pass the class and score filters.
        return _RawDetection(class_labels=('',), score=0, id=track_id, box=box)
    best_hypothesis = max(hypotheses, key=lambda hypothesis: hypothesis.score)
    ros1_class_id = getattr(best_hypothesis, 'id', '')
    class_label = str(getattr(best_hypothesis, 'class_id', ros1_class_id))
    return _RawDetection((class_label,), best_hypothesis.score, track_id, box)


def _parse_yolo_msgs_detection(detection: Any) -> _RawDetection:
    """Parse a `yolo_msgs/Detection`. A class without a name is named by its index."""
    center = detection.bbox.center.position
    size = detection.bbox.size
    box = Box.from_center(center.x, center.y, size.x, size.y)
    class_index = str(detection.class_id)
    class_name = detection.class_name or class_index
    return _RawDetection((class_name, class_index), detection.score, detection.id, box)


def _has_non_label_id(detection: _RawDetection) -> bool:
    """Return whether `id` looks like a track id. Some detectors put the class label there."""
    return bool(detection.id) and detection.id not in detection.class_labels


def _is_score_accepted(score: float, min_score: float) -> bool:
    """Return whether a detection's confidence `score` reaches `min_score`, or is unset.

    A score of exactly 0 means that the detector does not set it. NaN is rejected.
    """
    return score == 0 or score >= min_score


def _find_array_stamp(message: Any) -> int | None:
    """Return the stamp of a detection array, else of its first stamped detection, else None."""
    for candidate in (message, *message.detections):
        if hasattr(candidate, 'header'):
            stamp = get_stamp(candidate)
            if stamp is not None:
                return stamp
    return None
