"""Write bags that both Humble and Jazzy can open: SQLite storage, with version 8 metadata."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Any, Final

import cv2
import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Writer

from vad_ros.core import SECOND, Box, Detection, Frame, InputError, Status
from vad_ros.recordings.bags.typestore import get_known_typestore
from vad_ros.recordings.recording import RecordedFrame, Timeline
from vad_ros.turns.floor import FloorState
from vad_ros.turns.messages import DEFAULT_FRAME_ID, MessageFactory
from vad_ros.turns.output_messages import STATUS_TOPIC, OutputMessageBuilder
from vad_ros.utils.filesystem import write_atomically

STAMP_OFFSET_NS = SECOND
"""Added to stamps that start at 0, as those of a video do, because ROS treats 0 as no stamp."""

_METADATA_VERSION: Final = 8
_JPEG_QUALITY = 95
_MAX_DATABASE_STEM_CHARS = 60


def create_message(message_type: str, /, **field_values: Any) -> Any:
    """Return a rosbags message. Fields that are not in `field_values` are empty or zero."""
    typestore = get_known_typestore()
    _, fields = typestore.fielddefs[message_type]
    for name, (node_type, type_details) in fields:
        if name not in field_values:
            field_values[name] = _create_default_value(node_type, type_details)
    return typestore.types[message_type](**field_values)


def _create_default_value(node_type: Nodetype, type_details: Any) -> Any:
    """Return the empty or zero value of a field, given its rosbags type description."""
    if node_type is Nodetype.NAME:  # A nested message.
        return create_message(str(type_details))
    if node_type is Nodetype.BASE:  # A primitive type.
        base_type, _ = type_details
        return '' if base_type == 'string' else 0
    if node_type is Nodetype.ARRAY:  # A fixed-size array.
        _, array_length = type_details
        return np.zeros(array_length)
    return []  # A variable-length sequence.


class _SafePathSqliteWriter(Sqlite3Writer):
    """A storage plugin that works in any directory.

    The base class puts the unescaped path into a URI, where `#`, `?` and `%` select another file.
    """

    def __init__(self, path: Path, _compression: object) -> None:
        """Create the database in the bag directory `path`, with a sanitized file name.

        The base constructor is not called, because it puts the unescaped path into a URI, where
        `#`, `?` and `%` select another file.
        """
        stem = re.sub(r'[^\w .-]', '_', path.name)[:_MAX_DATABASE_STEM_CHARS]
        self.path = path / f'{stem}.db3'
        self.conn = sqlite3.connect(self.path)
        self.cursor = self.conn.executescript(self.SQLITE_SCHEMA)


class _Rosbag2Writer(Writer):
    """The rosbags writer, with `_SafePathSqliteWriter` as its storage."""

    STORAGE_PLUGINS = MappingProxyType({StoragePlugin.SQLITE3: _SafePathSqliteWriter})


class BagWriter:
    """Writes messages to an open bag, adding `offset_ns` to each stamp. See `open_bag_writer`."""

    def __init__(self, writer: Writer, frame_id: str, offset_ns: int) -> None:
        """Wrap an open rosbags `writer`. Message headers get `frame_id`.

        `offset_ns` is added to every stamp, so that the first stamp of a video is not 0, which ROS
        treats as unset.
        """
        self.message_factory = MessageFactory(create_message, frame_id, offset_ns)
        self._writer = writer
        self._offset_ns = offset_ns
        self._output_builder = OutputMessageBuilder(self.message_factory)
        self._connections_by_topic: dict[str, Any] = {}
        self._last_record_stamp = 0

    def write_message(self, topic: str, stamp: int, message: Any) -> None:
        """Record `message` at `stamp`, or at the previous message's stamp if that is later."""
        typestore = get_known_typestore()
        message_type = message.__msgtype__
        if topic not in self._connections_by_topic:
            self._connections_by_topic[topic] = self._writer.add_connection(
                topic, message_type, typestore=typestore
            )
        self._last_record_stamp = max(self._last_record_stamp, stamp + self._offset_ns)
        data = typestore.serialize_cdr(message, message_type)
        self._writer.write(self._connections_by_topic[topic], self._last_record_stamp, data)

    def write_image(self, frame: Frame, *, jpeg: bool) -> None:
        """Write `frame` to `/image/compressed` if `jpeg` is set, and otherwise to `/image`."""
        header = self.message_factory.create_header(frame.stamp)
        if jpeg:
            self.write_message('/image/compressed', frame.stamp, _create_jpeg_image(header, frame))
        else:
            self.write_message('/image', frame.stamp, _create_raw_image(header, frame))

    def write_detections(self, stamp: int, detections: Sequence[Detection], class_id: str) -> None:
        """Write a `vision_msgs/Detection2DArray` to `/detections`."""
        message = self.message_factory.create_detection_array(stamp, detections, class_id)
        self.write_message('/detections', stamp, message)

    def write_statuses(
        self, frame: Frame, statuses: Sequence[Status], floor_state: FloorState
    ) -> None:
        """Write the messages that the node would publish for `frame`.

        They are the start and end events of speech turns, each person's speaking status, and any
        change in who holds the conversational floor.
        """
        outputs = self._output_builder.build_messages(
            frame.stamp, statuses, frame.bounds, floor_state
        )
        for topic, message in outputs:
            self.write_message(f'/{topic}', frame.stamp, message)

    def close_turns(self) -> None:
        """Write the messages that end all open speech turns and release the conversational floor.

        This simulates a final frame with no people, but omits its empty status array.
        """
        stamp = self._last_record_stamp - self._offset_ns  # `write_message` adds the offset again.
        outputs = self._output_builder.build_messages(stamp, (), Box(0, 0, 0, 0), FloorState())
        for topic, message in outputs:
            if topic != STATUS_TOPIC:
                self.write_message(f'/{topic}', stamp, message)


@contextmanager
def open_bag_writer(path: Path, source: Timeline | None = None) -> Iterator[BagWriter]:
    """Yield a writer for a new bag, which appears at `path` only if the `with` block succeeds.

    `source` is the input recording. If it is a bag, the messages use its frame id and its clock.
    Stamps that start at 0 are offset, because ROS treats 0 as unset.
    """
    frame_id = getattr(source, 'frame_id', DEFAULT_FRAME_ID)
    starts_at_zero = source is None or source.origin_stamp == 0
    offset_ns = STAMP_OFFSET_NS if starts_at_zero else 0
    try:
        with (
            write_atomically(path) as temporary_path,
            _Rosbag2Writer(temporary_path, version=_METADATA_VERSION) as writer,
        ):
            bag_writer = BagWriter(writer, frame_id, offset_ns)
            yield bag_writer
            bag_writer.close_turns()
    except sqlite3.Error as error:
        raise InputError(f'cannot write the bag {path.name}: {error}') from error


def write_frames_to_bag(
    path: Path, recorded_frames: Iterable[RecordedFrame], *, class_id: str, jpeg: bool
) -> None:
    """Write a new bag of images, each preceded by its detections, of the class `class_id`."""
    with open_bag_writer(path) as bag_writer:
        for recorded_frame in recorded_frames:
            frame = recorded_frame.frame
            if recorded_frame.detections is not None:
                bag_writer.write_detections(frame.stamp, recorded_frame.detections.people, class_id)
            bag_writer.write_image(frame, jpeg=jpeg)


def _create_jpeg_image(header: Any, frame: Frame) -> Any:
    _, data = cv2.imencode('.jpg', frame.pixels, (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))
    return create_message(
        'sensor_msgs/msg/CompressedImage', header=header, format='jpeg', data=data.ravel()
    )


def _create_raw_image(header: Any, frame: Frame) -> Any:
    height, width = frame.pixels.shape[:2]
    return create_message(
        'sensor_msgs/msg/Image',
        header=header,
        width=width,
        height=height,
        step=frame.pixels.size // height,
        encoding=frame.encoding,
        data=frame.pixels.ravel(),
    )
