"""Read ROS 1 bags."""

import io
import struct
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, BinaryIO

from rosbags.rosbag1 import reader as rosbag1
from rosbags.typesys.msg import normalize_msgtype

from vad_ros.recordings.bags.storage_file import SerializedMessage, StorageFile, Topic

_VERSION_LINE = b'#ROSBAG V2.0\n'
_SIZE_FIELD = struct.Struct('<L')  # Precedes the header and the data of each record.


class Ros1File(StorageFile):
    """A ROS 1 bag of format version 2.0."""

    def _count_messages(self) -> Counter[Topic]:
        counts: Counter[Topic] = Counter()
        with rosbag1.Reader(self.path) as reader:
            for connection in reader.connections:
                counts[_create_topic(connection)] += connection.msgcount
        return counts

    def _read_in_time_order(self, topic_names: Collection[str]) -> Iterator[SerializedMessage]:
        with rosbag1.Reader(self.path) as reader:
            connections = [
                connection for connection in reader.connections if connection.topic in topic_names
            ]
            if not connections:
                return  # Given no connections, rosbags would read all of them.
            for connection, record_stamp, data in reader.messages(connections):
                yield SerializedMessage(_create_topic(connection), record_stamp, data)

    def _read_in_file_order(self) -> Iterator[SerializedMessage]:
        with self.path.open('rb') as file:
            if file.readline(len(_VERSION_LINE)) == _VERSION_LINE:
                yield from _scan_messages(file, topics_by_connection={})


def _create_topic(connection: Any) -> Topic:
    return Topic(connection.topic, connection.msgtype, connection.msgdef.data, is_ros1=True)


def _scan_messages(
    file: BinaryIO, topics_by_connection: dict[int, Topic]
) -> Iterator[SerializedMessage]:
    """Yield the messages of a record sequence, adding its connections to `topics_by_connection`."""
    while file.read(1):  # Peek at one byte to detect the end of the file.
        file.seek(-1, io.SEEK_CUR)
        header = rosbag1.Header.read(file)
        record_type = header.get_uint8('op')
        (size_bytes,) = _SIZE_FIELD.unpack(file.read(_SIZE_FIELD.size))
        if record_type == rosbag1.RecordType.CHUNK:
            # The records of an uncompressed chunk follow inline, so this loop reads them next.
            # That also works if the recorder never wrote the size of the chunk.
            compression = header.get_string('compression')
            if compression != 'none':
                decompress = rosbag1.decompressors[compression]
                chunk_data = decompress(rosbag1.read_bytes(file, size_bytes))
                yield from _scan_messages(io.BytesIO(chunk_data), topics_by_connection)
            continue
        data = rosbag1.read_bytes(file, size_bytes)
        if record_type == rosbag1.RecordType.CONNECTION:
            topics_by_connection[header.get_uint32('conn')] = _parse_connection(header, data)
        elif record_type == rosbag1.RecordType.MSGDATA:
            topic = topics_by_connection[header.get_uint32('conn')]
            yield SerializedMessage(topic, header.get_time('time'), data)


def _parse_connection(header: Any, data: bytes) -> Topic:
    """Parse a connection record, whose `data` has the same encoding as a record header."""
    fields = rosbag1.Header.read(io.BytesIO(_SIZE_FIELD.pack(len(data)) + data))
    return Topic(
        header.get_string('topic'),
        normalize_msgtype(fields.get_string('type')),
        fields.get_string('message_definition'),
        is_ros1=True,
    )
