"""Read MCAP files. Every MCAP index is optional, so the reader requires none."""

import heapq
import itertools
import struct
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from mcap import records
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader, breakup_chunk
from rosbags.typesys.msg import normalize_msgtype

from vad_ros.recordings.bags.storage_file import SerializedMessage, StorageFile, Topic

_MAGIC_SIZE_BYTES = 8
_MAX_RECORD_SIZE_BYTES = 1 << 32
_RECORD_HEADER = struct.Struct('<BQ')  # The opcode, and the content size in bytes.
_MESSAGE_PREFIX = struct.Struct('<HIQ')  # The channel id, the sequence number and the log time.
_CHUNK_PREFIX = struct.Struct('<Q')  # The log time of the earliest message.
_ROS_MESSAGE_ENCODINGS = ('cdr', 'ros1')
_ROS_SCHEMA_ENCODINGS = ('ros1msg', 'ros2msg', 'ros2idl')


class _RecordLocation(NamedTuple):
    """A top-level record, which is one outside any chunk. Locations sort by time.

    Attributes:
        start_stamp: The log time of a message, or of the earliest message of a chunk. It has no
            meaning for other records.
        offset_bytes: The position of the record in the file.
        opcode: The record type.
        channel_id: The channel of a message, and None for other records.
    """

    start_stamp: int
    offset_bytes: int
    opcode: int
    channel_id: int | None = None


class McapFile(StorageFile):
    """An MCAP file, with or without chunks, indexes and a summary section."""

    def __init__(self, path: Path) -> None:
        self._schemas_by_id: dict[int, Any] = {}
        self._topics_by_channel: dict[int, Topic] = {}
        super().__init__(path)  # Fills both mappings while it counts the messages.

    def _count_messages(self) -> Counter[Topic]:
        """Count the messages of each topic, from the summary section or else by a full scan.

        Either way, the schemas and channels of the file are registered for later reads.
        """
        with self.path.open('rb') as file:
            counts_by_channel = self._read_summary_counts(file)
            if counts_by_channel is None:
                counts_by_channel = Counter(
                    message.channel_id for message in self._scan_messages(file)
                )
        counts: Counter[Topic] = Counter()
        for channel_id, message_count in counts_by_channel.items():
            counts[self._topics_by_channel[channel_id]] += message_count
        return counts

    def _read_in_time_order(self, topic_names: Collection[str]) -> Iterator[SerializedMessage]:
        """Yield the messages of `topic_names` sorted by log time, without using an MCAP index."""
        channel_ids = {
            channel_id
            for channel_id, topic in self._topics_by_channel.items()
            if topic.name in topic_names
        }
        # Chunks may overlap in time, so a message stays in the heap until no unread record can
        # precede it. The read order breaks ties.
        heap: list[tuple[int, int, Any]] = []
        read_order = itertools.count()
        with self.path.open('rb') as file:
            locations = sorted(
                location
                for location in _scan_record_locations(file)
                if location.opcode == Opcode.CHUNK or location.channel_id in channel_ids
            )
            for location, next_location in itertools.zip_longest(locations, locations[1:]):
                for record in _read_records(file, location):
                    if isinstance(record, records.Message) and record.channel_id in channel_ids:
                        heapq.heappush(heap, (record.log_time, next(read_order), record))
                while heap:
                    log_time, _, message = heap[0]
                    if next_location is not None and log_time > next_location.start_stamp:
                        break
                    heapq.heappop(heap)
                    yield self._convert_message(message)

    def _read_in_file_order(self) -> Iterator[SerializedMessage]:
        with self.path.open('rb') as file:
            for message in self._scan_messages(file):
                yield self._convert_message(message)

    def _read_summary_counts(self, file: BinaryIO) -> Counter[int] | None:
        """Return the message count of each channel id, from the MCAP summary section.

        Also registers the summary's schemas and channels. Returns None if the summary is absent or
        does not account for every message.
        """
        summary = SeekingReader(file).get_summary()
        if summary is None:
            return None
        for record in (*summary.schemas.values(), *summary.channels.values()):
            self._register_definition(record)
        statistics = summary.statistics
        if statistics is None or not statistics.channel_message_counts:
            return None
        counts_by_channel = Counter(statistics.channel_message_counts)
        are_channels_defined = counts_by_channel.keys() <= self._topics_by_channel.keys()
        if are_channels_defined and counts_by_channel.total() == statistics.message_count:
            return counts_by_channel
        return None

    def _scan_messages(self, file: BinaryIO) -> Iterator[Any]:
        """Yield the message records in file order, registering schemas and channels on the way."""
        for location in _scan_record_locations(file):
            for record in _read_records(file, location):
                if isinstance(record, records.Message):
                    yield record
                else:
                    self._register_definition(record)

    def _register_definition(self, record: Any) -> None:
        """Store a schema or channel record. A channel whose schema is still unknown is ignored."""
        if isinstance(record, records.Schema):
            self._schemas_by_id[record.id] = record
        elif isinstance(record, records.Channel):
            schema = self._schemas_by_id.get(record.schema_id)
            if schema is not None:
                self._topics_by_channel[record.id] = _create_topic(record, schema)
            elif record.schema_id == 0:  # The channel has no schema.
                message_type = record.message_encoding or 'bytes'
                self._topics_by_channel[record.id] = Topic(record.topic, message_type)

    def _convert_message(self, message: Any) -> SerializedMessage:
        topic = self._topics_by_channel[message.channel_id]
        return SerializedMessage(topic, message.log_time, message.data)


def _create_topic(channel: Any, schema: Any) -> Topic:
    """Convert an MCAP channel and its schema to a `Topic`.

    A non-ROS encoding gets a type name, such as `Foo as json`, that matches no ROS type.
    """
    encoding = channel.message_encoding
    if encoding not in _ROS_MESSAGE_ENCODINGS:
        return Topic(channel.topic, f'{schema.name} as {encoding}')
    message_type = ''
    if schema.name:
        message_type = normalize_msgtype(schema.name.replace('::', '/'))
    definition = ''
    if schema.encoding in _ROS_SCHEMA_ENCODINGS:
        definition = schema.data.decode(errors='replace')
    return Topic(channel.topic, message_type, definition, is_ros1=encoding == 'ros1')


def _scan_record_locations(file: BinaryIO) -> Iterator[_RecordLocation]:
    """Yield the file offset and time of each top-level message, chunk, schema and channel.

    Only a prefix of each record is read. Schemas and channels have no time, so their `start_stamp`
    is meaningless.
    """
    offset_bytes = _MAGIC_SIZE_BYTES
    while True:
        file.seek(offset_bytes)
        prefix = file.read(_RECORD_HEADER.size + _MESSAGE_PREFIX.size)
        opcode, content_size_bytes = _RECORD_HEADER.unpack_from(prefix)
        if opcode in (Opcode.DATA_END, Opcode.FOOTER):
            return
        if opcode == 0:
            raise EOFError('a record is filled with zeros')
        if opcode == Opcode.MESSAGE:
            channel_id, _, log_time = _MESSAGE_PREFIX.unpack_from(prefix, _RECORD_HEADER.size)
            yield _RecordLocation(log_time, offset_bytes, opcode, channel_id)
        elif opcode in (Opcode.CHUNK, Opcode.SCHEMA, Opcode.CHANNEL):
            (start_stamp,) = _CHUNK_PREFIX.unpack_from(prefix, _RECORD_HEADER.size)
            yield _RecordLocation(start_stamp, offset_bytes, opcode)
        offset_bytes += _RECORD_HEADER.size + content_size_bytes


def _read_records(file: Any, location: _RecordLocation) -> list[Any]:
    """Return the record at `location` or, if it is a chunk, the records that it contains."""
    file.seek(location.offset_bytes)
    reader = StreamReader(
        file, skip_magic=True, emit_chunks=True, record_size_limit=_MAX_RECORD_SIZE_BYTES
    )
    record = next(reader.records)
    if isinstance(record, records.Chunk):
        return breakup_chunk(record, validate_crc=True)
    return [record]
