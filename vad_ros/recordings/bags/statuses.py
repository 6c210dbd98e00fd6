"""Read the statuses that a node published from a bag."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from vad_ros.core import SECOND, Box, InputError, Reason, State, Status, get_stamp
from vad_ros.faces.face_search import estimate_face_box
from vad_ros.recordings.bags.storage import BagStorage
from vad_ros.recordings.recording import Timeline
from vad_ros.recordings.results import Decision
from vad_ros.turns.messages import STATUS_ARRAY_TYPE

_SYNTHETIC_FRAME_RATE_HZ = 25  # The frame rate of the timeline of a bag that has no images.
_MAX_TIMELINE_DURATION_NS = 24 * 3600 * SECOND
_REASONS_BY_VALUE = {reason.value: reason for reason in Reason}


class RecordedStatuses:
    """The status topic `topic_name` of a bag or, if that is empty, its only status topic."""

    def __init__(self, storage: BagStorage, topic_name: str) -> None:
        """Select the `SpeakingStatusArray` topic `topic_name` or, if empty, the only one."""
        topic = storage.select_topic([STATUS_ARRAY_TYPE], topic_name, '--status-topic')
        if topic is None:
            raise storage.create_missing_error('recorded statuses')
        self._storage = storage
        self._topic_name = topic.name

    def create_timeline(self) -> Timeline:
        """Return a timeline of evenly spaced frame stamps that spans the status messages.

        It replaces the image stamps of a bag that has no images, so its image size is 0.
        """
        stamps = [
            get_stamp(message) or record_stamp
            for _, record_stamp, message in self._storage.read_messages([self._topic_name])
            if message is not None
        ]
        newest_stamp = max(stamps)
        first_stamp = stamps[0]
        if not 0 < newest_stamp - first_stamp < _MAX_TIMELINE_DURATION_NS:
            raise InputError(
                f'the stamps on {self._topic_name} must increase, and must span less than 24 hours'
            )
        period_ns = SECOND // _SYNTHETIC_FRAME_RATE_HZ
        timeline = Timeline()
        timeline.path = self._storage.path
        timeline.width = 0
        timeline.height = 0
        timeline.origin_stamp = first_stamp
        timeline.frame_rate = _SYNTHETIC_FRAME_RATE_HZ
        timeline.stamps = np.arange(first_stamp, newest_stamp + 1, period_ns)
        timeline.frame_count = len(timeline.stamps)
        return timeline

    def read_decisions(self, timeline: Timeline) -> Iterator[Decision]:
        """Yield each recorded speaking status with the index of the nearest frame of `timeline`.

        A status is skipped if it is outside the timeline, or if it is no newer than that person's
        previous one, as when the node's heartbeat republishes it.
        """
        frame_times_s = timeline.get_frame_times_s()
        frame_period_s = 1 / timeline.frame_rate
        newest_stamps_by_person: dict[str, int] = {}
        for message in self._read_status_messages():
            stamp = get_stamp(message) or 0
            if stamp <= newest_stamps_by_person.get(message.person_id, 0):
                continue
            time_s = (stamp - timeline.origin_stamp) / SECOND
            frame_index = int(np.searchsorted(frame_times_s, time_s - frame_period_s / 2))
            if time_s < -frame_period_s or frame_index == len(frame_times_s):
                continue
            newest_stamps_by_person[message.person_id] = stamp
            yield Decision(frame_index, _parse_status(message, stamp))
        if not newest_stamps_by_person:
            raise InputError(
                f'no status on {self._topic_name} describes a person within the time range of the '
                'images'
            )

    def _read_status_messages(self) -> Iterator[Any]:
        """Yield each `SpeakingStatus` of each recorded array that is not corrupt."""
        for _, _, status_array in self._storage.read_messages([self._topic_name]):
            if status_array is not None:
                yield from status_array.statuses


def _parse_status(message: Any, stamp: int) -> Status:
    """Convert a `SpeakingStatus` message to a `Status` with the fields that evaluation uses.

    `since` (when the state began) is a placeholder, and the face box is estimated from `roi`.
    """
    roi = message.roi
    box = Box(0, 0, roi.width, roi.height).translate(roi.x_offset, roi.y_offset)
    return Status(
        person_id=message.person_id,
        stamp=stamp,
        state=State(message.state),
        probability=message.probability,
        since=0,
        box=box,
        face=estimate_face_box(box),
        reason=_REASONS_BY_VALUE.get(message.reason, Reason.NONE),
        has_floor=getattr(message, 'has_floor', False),  # Release 0.1.0 has no such field.
    )
