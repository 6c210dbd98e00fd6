"""Create ROS messages from statuses, events and detections, for the node and for bags."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from vad_ros.core import SECOND, Box, Detection, State, Status
from vad_ros.turns.events import TurnEvent
from vad_ros.turns.floor import FloorTurn

DEFAULT_FRAME_ID = 'camera_optical_frame'
STATUS_ARRAY_TYPE = 'vad_ros/msg/SpeakingStatusArray'
_EMPTY_BOX = Box(0, 0, 0, 0)


@dataclass
class MessageFactory:
    """Creates messages without importing ROS.

    `create_message` takes a type name such as 'std_msgs/msg/Header' and the fields as keywords.
    `offset_ns` is added to every stamp.
    """

    create_message: Callable[..., Any]
    frame_id: str = DEFAULT_FRAME_ID
    offset_ns: int = 0

    def create_time(self, time_ns: int) -> Any:
        """Return a `builtin_interfaces/Time` of `time_ns`. `self.offset_ns` is not added."""
        sec, nanosec = divmod(time_ns, SECOND)
        return self.create_message('builtin_interfaces/msg/Time', sec=sec, nanosec=nanosec)

    def create_duration(self, duration_ns: int) -> Any:
        sec, nanosec = divmod(duration_ns, SECOND)
        return self.create_message('builtin_interfaces/msg/Duration', sec=sec, nanosec=nanosec)

    def create_header(self, stamp: int) -> Any:
        time = self.create_time(stamp + self.offset_ns)
        return self.create_message('std_msgs/msg/Header', stamp=time, frame_id=self.frame_id)

    def create_status_array(
        self,
        stamp: int,
        statuses: Sequence[Status],
        image_bounds: Box,
        *,
        unexplained_voice: bool = False,
    ) -> Any:
        """Return a `SpeakingStatusArray`, whose regions are clipped to `image_bounds`.

        `unexplained_voice` says that a voice is audible while nobody in view is speaking.
        """
        return self.create_message(
            STATUS_ARRAY_TYPE,
            header=self.create_header(stamp),
            statuses=[self._create_status(status, image_bounds) for status in statuses],
            unexplained_voice=unexplained_voice,
        )

    def create_floor_status(
        self, stamp: int, holder: Status | None, image_bounds: Box, previous_turn: FloorTurn | None
    ) -> Any:
        """Return the `SpeakingStatus` for a change of the active speaker (floor holder).

        If `holder` is `None`, nobody has the floor: the message has an empty `person_id` and a
        `since` of zero. `previous_turn` is the turn that just ended, if any, and its `release` says
        why it ended.
        """
        if holder is None:
            holder = Status(
                person_id='',
                stamp=stamp,
                state=State.UNKNOWN,
                probability=0.0,
                since=-self.offset_ns,  # Becomes 0 when `_create_status` adds the offset.
                box=_EMPTY_BOX,
                face=_EMPTY_BOX,
            )
        message = self._create_status(holder, image_bounds)
        if previous_turn is not None:
            message.previous_holder = previous_turn.person_id
            message.release = previous_turn.release.value
            message.previous_start = self.create_time(previous_turn.start + self.offset_ns)
            message.previous_end = self.create_time(previous_turn.end + self.offset_ns)
        return message

    def create_event(self, event: TurnEvent) -> Any:
        """Return the `SpeakingEvent` message for the start or end of a speech turn."""
        return self.create_message(
            'vad_ros/msg/SpeakingEvent',
            header=self.create_header(event.stamp),
            person_id=event.person_id,
            kind=int(event.event_type),
            duration=self.create_duration(event.duration_ns),
        )

    def create_detection_array(
        self, stamp: int, detections: Sequence[Detection], class_id: str = 'person'
    ) -> Any:
        """Return a `vision_msgs/Detection2DArray` in which every detection has a score of 1."""
        header = self.create_header(stamp)
        return self.create_message(
            'vision_msgs/msg/Detection2DArray',
            header=header,
            detections=[
                self._create_detection(header, detection, class_id) for detection in detections
            ],
        )

    def _create_status(self, status: Status, image_bounds: Box) -> Any:
        """Return a `SpeakingStatus` message, whose `roi` is the box clipped to `image_bounds`."""
        x1, y1, x2, y2 = status.box.intersect(image_bounds).round_corners()
        region = self.create_message(
            'sensor_msgs/msg/RegionOfInterest',
            x_offset=x1,
            y_offset=y1,
            width=max(x2 - x1, 0),
            height=max(y2 - y1, 0),
        )
        x, y, z = status.direction
        return self.create_message(
            'vad_ros/msg/SpeakingStatus',
            header=self.create_header(status.stamp),
            person_id=status.person_id,
            state=int(status.state),
            probability=status.probability,
            since=self.create_time(status.since + self.offset_ns),
            roi=region,
            direction=self.create_message('geometry_msgs/msg/Vector3', x=x, y=y, z=z),
            cues=list(status.cues),
            reason=status.reason.value,
            facing=status.facing,
            distance=status.distance,
            has_floor=status.has_floor,
        )

    def _create_detection(self, header: Any, detection: Detection, class_id: str) -> Any:
        box = detection.box
        position = self.create_message('vision_msgs/msg/Point2D', x=float(box.x), y=float(box.y))
        bounding_box = self.create_message(
            'vision_msgs/msg/BoundingBox2D',
            center=self.create_message('vision_msgs/msg/Pose2D', position=position),
            size_x=float(box.width),
            size_y=float(box.height),
        )
        hypothesis = self.create_message(
            'vision_msgs/msg/ObjectHypothesis', class_id=class_id, score=1.0
        )
        result = self.create_message(
            'vision_msgs/msg/ObjectHypothesisWithPose', hypothesis=hypothesis
        )
        return self.create_message(
            'vision_msgs/msg/Detection2D',
            header=header,
            id=detection.id,
            results=[result],
            bbox=bounding_box,
        )
