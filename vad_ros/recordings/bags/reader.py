"""Read the images of a bag, with its detections in the order in which the node would get them."""

import itertools
import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vad_ros.core import SECOND, Frame, InputError, get_stamp
from vad_ros.core.settings import MessageSettings
from vad_ros.inputs.detection_messages import DETECTION_ARRAY_TYPES, HRI_IDS_TYPE, HRI_REGION_TYPE
from vad_ros.inputs.detections import resolve_box_kind
from vad_ros.inputs.images import decode_image
from vad_ros.inputs.message_queue import MessageQueue, QueuedImage
from vad_ros.recordings.bags.storage import BagStorage
from vad_ros.recordings.options import RecordingOptions
from vad_ros.recordings.recording import RecordedFrame, Recording, estimate_frame_rate

_RAW_IMAGE_TYPE = 'sensor_msgs/msg/Image'
IMAGE_TYPES = (_RAW_IMAGE_TYPE, 'sensor_msgs/msg/CompressedImage')

_DETECTORS_BY_ARRAY_TYPE = {
    message_type: detector for detector, message_type in DETECTION_ARRAY_TYPES.items()
}
_DETECTION_TYPES = (HRI_IDS_TYPE, *_DETECTORS_BY_ARRAY_TYPE)
_PROBE_IMAGE_COUNT = 30  # The image size and the frame rate come from this many first images.
_PROBE_DETECTION_MESSAGE_COUNT = 300  # The class of the detections is sought in this many.


class BagDetectionSource(NamedTuple):
    """The topics of a recorded detector, and the settings with which to parse them.

    For ROS4HRI, the first topic lists the tracked ids, and each other one has a person's region.
    """

    topics: list[str]
    settings: MessageSettings


class Bag(Recording):
    """A bag. Frames are indexed by image message, from 0, and keep their header stamps.

    Attributes:
        storage: The topics and messages.
        image_topic: The name of the selected image topic.
        depth_topic: The name of the depth image topic, or empty if none was requested.
        frame_id: The `header.frame_id` of the first valid image.
        clock_offset_ns: The record stamp of that image minus its header stamp.
    """

    frame_id: str
    clock_offset_ns: int

    def __init__(self, path: Path, options: RecordingOptions) -> None:
        """Select the image and depth topics, and read the image size and the frame rate."""
        super().__init__(path)
        self._options = options
        self.storage = BagStorage(path)
        self.depth_topic = self._reserve_depth_topic()
        self.image_topic = self._select_image_topic()
        self.frame_count = sum(
            message_count
            for topic, message_count in self.storage.message_counts.items()
            if topic.name == self.image_topic
        )
        self._probe_images()

    @cached_property
    def stamps(self) -> np.ndarray:  # type: ignore[override]
        """The stamp of each image message. The first access reads the entire image topic."""
        stamps = [
            _get_image_stamp(message, record_stamp)
            for _, record_stamp, message in self.storage.read_messages([self.image_topic])
        ]
        return np.array(stamps, np.int64)

    @cached_property
    def detection_source(self) -> BagDetectionSource | None:
        """The detection topics and their parser settings, or None if the bag has none.

        In the settings, `detector` names the message format, and `box_kind` says whether the boxes
        enclose a `face` or a `person`.
        """
        settings = self._options.settings
        self._exclude_id_topics_without_regions()
        topic = self.storage.select_topic(
            _DETECTION_TYPES, self._options.detections_topic, '--detections-topic'
        )
        if topic is None:
            return None
        if topic.type == HRI_IDS_TYPE:  # ROS4HRI has one id list, and one region topic per id.
            message_format = 'hri_bodies' if 'bodies' in topic.name.split('/') else 'hri_faces'
            topic_names = [topic.name, *self._find_region_topics(topic.name)]
            return BagDetectionSource(topic_names, replace(settings, detector=message_format))
        message_format = _DETECTORS_BY_ARRAY_TYPE[topic.type]
        has_faces = message_format == 'vision_msgs' and self._has_only_face_class(topic.name)
        box_kind = resolve_box_kind(
            'face_class' if has_faces else message_format, settings.box_kind
        )
        return BagDetectionSource(
            [topic.name], replace(settings, detector=message_format, box_kind=box_kind)
        )

    def read_frames(self, frame_indices: Container[int] | None = None) -> Iterator[RecordedFrame]:
        """Yield all frames, or only those in `frame_indices`, without detections.

        Resets `counters`. An invalid image is counted and skipped, and still takes up its index.
        """
        self.counters.clear()
        image_messages = self.storage.read_messages([self.image_topic])
        for frame_index, (_, record_stamp, message) in enumerate(image_messages):
            if frame_indices is not None and frame_index not in frame_indices:
                continue
            frame = self._decode_frame(message, record_stamp)
            if frame is not None:
                receive_time_s = (record_stamp - self.origin_stamp) / SECOND
                yield RecordedFrame(frame_index, frame, receive_time_s=receive_time_s)

    def read_frames_with_detections(self) -> Iterator[RecordedFrame]:
        """Yield each frame with the detections that the live node would have processed with it.

        Resets `counters`. `detection_source` must not be None.
        """
        source = self.detection_source
        assert source is not None
        self.counters.clear()
        queue = MessageQueue(source.settings, self.increment_counter)
        for frame_index, queued_image in enumerate(self._replay_messages(queue, source.topics)):
            decoded = queue.decode_image(queued_image)
            if decoded is None:
                continue
            frame, detection_messages = decoded
            yield RecordedFrame(
                frame_index,
                frame,
                detections=detection_messages[-1] if detection_messages else None,
                earlier_detections=tuple(detection_messages[:-1]),
                receive_time_s=queued_image.arrival_time_s,
            )

    def _reserve_depth_topic(self) -> str:
        """Return the name of the requested depth topic, or '' if none was requested.

        The topic is removed from `storage.message_counts`, so that it cannot be selected as the
        camera image topic, which may have the same type.
        """
        requested_name = self._options.depth_topic
        if not requested_name:
            return ''
        topic = self.storage.require_topic([_RAW_IMAGE_TYPE], requested_name, '--depth-topic')
        del self.storage.message_counts[topic]
        return topic.name

    def _select_image_topic(self) -> str:
        """Return the requested image topic, or else the only one.

        If none is requested, the node's own debug image topics are first removed from
        `storage.message_counts`, so that they are not candidates.
        """
        requested_name = self._options.image_topic
        if not requested_name:
            for topic in list(self.storage.message_counts):
                if topic.name.removesuffix('/compressed').endswith('speaking/debug_image'):
                    del self.storage.message_counts[topic]
        image_topic = self.storage.select_topic(IMAGE_TYPES, requested_name, '--image-topic')
        if image_topic is None:
            raise self.storage.create_missing_error('images')
        return image_topic.name

    def _probe_images(self) -> None:
        """Set the image size, `frame_id`, `clock_offset_ns`, `origin_stamp` and `frame_rate`.

        Only the first `_PROBE_IMAGE_COUNT` images are read.
        """
        stamps = []
        first_frame = None
        image_messages = self.storage.read_messages([self.image_topic])
        for _, record_stamp, message in itertools.islice(image_messages, _PROBE_IMAGE_COUNT):
            stamps.append(_get_image_stamp(message, record_stamp))
            if first_frame is not None:
                continue
            first_frame = self._decode_frame(message, record_stamp)
            if first_frame is not None:
                self.frame_id = message.header.frame_id
                self.clock_offset_ns = record_stamp - first_frame.stamp
        if first_frame is None:
            cause = self.counter_details['images_invalid']
            raise InputError(f'{self.image_topic} in {self.path} is unusable: {cause}')
        self.origin_stamp = stamps[0]
        self.height, self.width = first_frame.pixels.shape[:2]
        self.frame_rate = estimate_frame_rate(np.array(stamps))
        if self.frame_rate == 0:
            raise InputError(
                f'{self.image_topic} in {self.path} has only one image, or all of its images have '
                'the same stamp'
            )

    def _replay_messages(
        self, queue: MessageQueue, detection_topics: Sequence[str]
    ) -> Iterator[QueuedImage]:
        """Feed `queue` in recording order, and yield each image when its wait for detections ends.

        The caller must decode each image before it requests the next. Otherwise the image would
        also get detections that were recorded after its wait ended.
        """
        # For ROS4HRI, the first topic lists the tracked ids, and each other one has a person's box.
        ids_topic = detection_topics[0]
        messages = self.storage.read_messages([self.image_topic, *detection_topics])
        for topic_name, record_stamp, message in messages:
            receive_time_s = (record_stamp - self.origin_stamp) / SECOND
            while queue.images and queue.get_remaining_wait_s(receive_time_s) == 0:
                yield queue.pop_image()
            if topic_name == self.image_topic:
                queue.add_image(message, _get_image_stamp(message, record_stamp), receive_time_s)
            elif message is None or hasattr(message, 'detections'):
                queue.add_detections(message)  # The queue counts a corrupt message as invalid.
            elif topic_name == ids_topic:
                queue.set_tracked_ids(message.ids)
            else:
                person_id = topic_name.split('/')[-2]  # The topic is .../PERSON_ID/roi.
                queue.add_region(person_id, message, receive_time_s)
        while queue.images:
            yield queue.pop_image()

    def _decode_frame(self, message: Any, record_stamp: int) -> Frame | None:
        """Decode an image message. An invalid one is counted, and gives None."""
        try:
            return decode_image(_get_image_stamp(message, record_stamp), message)
        except InputError as error:
            self.increment_counter('images_invalid', detail=str(error))
            return None

    def _exclude_id_topics_without_regions(self) -> None:
        """Remove the ROS4HRI id lists that have no `roi` topics from `storage.message_counts`.

        The lists of persons and voices have the same type as those of faces and bodies, but no
        boxes, so they must not be selected as the detection topic.
        """
        for topic in list(self.storage.message_counts):
            if topic.type == HRI_IDS_TYPE and not self._find_region_topics(topic.name):
                del self.storage.message_counts[topic]

    def _find_region_topics(self, ids_topic: str) -> list[str]:
        """Return the ROS4HRI topics `PREFIX/ID/roi` that belong to the topic `PREFIX/tracked`."""
        pattern = re.escape(ids_topic.removesuffix('tracked')) + r'\w+/roi'
        return [
            topic.name
            for topic in self.storage.message_counts
            if topic.type == HRI_REGION_TYPE and re.fullmatch(pattern, topic.name)
        ]

    def _has_only_face_class(self, topic_name: str) -> bool:
        """Return whether a `vision_msgs` topic comes from a face detector.

        The first message with any class id must have only the class `face`. At most
        `_PROBE_DETECTION_MESSAGE_COUNT` messages are read.
        """
        messages = self.storage.read_messages([topic_name])
        # The attributes are missing from a corrupt message, and in ROS 1, which numbers classes.
        with suppress(AttributeError):
            for _, _, message in itertools.islice(messages, _PROBE_DETECTION_MESSAGE_COUNT):
                class_ids = {
                    result.hypothesis.class_id.lower()
                    for detection in message.detections
                    for result in detection.results
                }
                if class_ids:
                    return class_ids == {'face'}
        return False


def _get_image_stamp(message: Any, record_stamp: int) -> int:
    """Return the header stamp, or `record_stamp` if the message is corrupt or has no stamp."""
    if message is None:
        return record_stamp
    return get_stamp(message) or record_stamp
